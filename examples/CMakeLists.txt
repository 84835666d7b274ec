# A project of its own: point CMAKE_PREFIX_PATH at an installed octet.
cmake_minimum_required(VERSION 3.22)
project(octet_examples LANGUAGES C CXX)

find_package(octet REQUIRED)

foreach(example embed top1 fp32_vs_int8)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE octet::octet)
endforeach()

add_executable(classify_c classify.c)
target_link_libraries(classify_c PRIVATE octet::octet)
