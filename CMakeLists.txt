cmake_minimum_required(VERSION 3.22)
project(octet VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "An ONNX inference runtime for CPUs with a built-in int8 quantizer")

option(OCTET_BUILD_PROGRAM "Build the octet program" ${PROJECT_IS_TOP_LEVEL})
option(OCTET_BUILD_PYTHON "Build the Python module; pip turns this on" OFF)
option(OCTET_INSTALL "Add the shared library and the install rules" ${PROJECT_IS_TOP_LEVEL})
option(OCTET_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OCTET_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(cmake/Compiler.cmake)
include(cmake/Library.cmake)
include(cmake/SharedLibrary.cmake)

if(OCTET_BUILD_PROGRAM)
  add_subdirectory(cli)
endif()
if(OCTET_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(OCTET_INSTALL)
  include(cmake/Install.cmake)
endif()

if(OCTET_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
  add_subdirectory(bench)
endif()
