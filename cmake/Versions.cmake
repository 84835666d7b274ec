# The oldest versions that octet builds with, which are Debian 12's.

function(octet_require_version name found least debian_package)
  if(NOT found)
    set(problem "none was found")
  elseif(found VERSION_LESS least)
    set(problem "this is ${found}")
  else()
    return()
  endif()
  message(FATAL_ERROR "octet needs ${name} ${least} or newer, but ${problem}. Debian 12 and "
                      "Ubuntu 24.04 have it as ${debian_package}; see also docs/building.md.")
endfunction()

# find_package cannot be given the version: some packages would then refuse a later major one.
macro(octet_find_package name least debian_package)
  find_package(${name} QUIET)
  octet_require_version(${name} "${${name}_VERSION}" ${least} ${debian_package})
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  octet_require_version(g++ ${CMAKE_CXX_COMPILER_VERSION} 12 g++)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  octet_require_version(clang ${CMAKE_CXX_COMPILER_VERSION} 14 clang)
endif()
