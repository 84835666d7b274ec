# The native half of the Python package, and the program that its wheel carries.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_DOMAIN octet ${sources})
target_link_libraries(_native PRIVATE octet::static)
# Keeps this copy of octet apart from any other in the process.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS _native DESTINATION octet)
install(TARGETS octet DESTINATION ${SKBUILD_SCRIPTS_DIR})
