# find_package(octet) gives octet::octet, the shared library.
# find_package(octet COMPONENTS static) adds octet::static, which needs fmt, protobuf, libjpeg,
# libwebp and libzip.

include(${CMAKE_CURRENT_LIST_DIR}/octetTargets.cmake)

foreach(octet_component IN LISTS octet_FIND_COMPONENTS)
  if(octet_component STREQUAL "static")
    include(CMakeFindDependencyMacro)
    find_dependency(Threads)
    find_dependency(fmt)
    find_package(Protobuf CONFIG QUIET)
    if(NOT Protobuf_FOUND)
      find_dependency(Protobuf)
    endif()
    include(${CMAKE_CURRENT_LIST_DIR}/octetStaticTargets.cmake)
    set(octet_static_FOUND TRUE)
  elseif(octet_FIND_REQUIRED_${octet_component})
    set(octet_FOUND FALSE)
    set(octet_NOT_FOUND_MESSAGE "octet has no component '${octet_component}', only 'static'")
  endif()
endforeach()
