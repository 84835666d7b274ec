cmake_minimum_required(VERSION 3.22)
project(octet VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "An ONNX inference runtime for CPUs with a built-in int8 quantizer")

option(OCTET_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OCTET_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(cmake/Compiler.cmake)
include(cmake/Library.cmake)
add_subdirectory(cli)

if(OCTET_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
