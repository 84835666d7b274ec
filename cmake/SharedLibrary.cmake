# The shared library, linked from the static one's objects so that nothing compiles twice.

add_library(octet_shared SHARED $<TARGET_OBJECTS:octet_library>)
add_library(octet::shared ALIAS octet_shared)
octet_configure_target(octet_shared)
target_include_directories(octet_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
get_target_property(dependencies octet_library LINK_LIBRARIES)
target_link_libraries(octet_shared PRIVATE ${dependencies})
target_link_options(octet_shared PRIVATE
  LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
# Until 1.0, a minor release may change the layout of the C++ types.
set_target_properties(octet_shared PROPERTIES
  OUTPUT_NAME octet
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(NOT OCTET_INSTALL)
  set_target_properties(octet_shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
