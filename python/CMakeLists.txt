# The native half of the Python package, and the program that its wheel carries.

find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "octet needs Python 3.10 or newer, with its headers "
                      "(python3-dev on Debian and Ubuntu).")
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
# nanobind can keep to the stable ABI from Python 3.12, and builds for the one version before that.
nanobind_add_module(_native STABLE_ABI NB_DOMAIN octet ${sources})
target_link_libraries(_native PRIVATE octet::static)
# Keeps this copy of octet apart from any other in the process.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS _native DESTINATION octet)
install(TARGETS octet DESTINATION ${SKBUILD_SCRIPTS_DIR})
