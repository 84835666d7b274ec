octet_find_package(doctest 2.4 doctest-dev)

# Tests spend their time in the library, so compiling them unoptimized only saves time.
function(octet_configure_test target)
  octet_configure_target(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE octet::octet doctest::doctest fmt::fmt)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS support/*.cpp)
add_library(octet_test_support STATIC ${sources})
octet_configure_test(octet_test_support)

# One program for each folder, with its subfolders: test/providers/int8 becomes test_int8.
foreach(folder runtime ops quant providers/int8 providers/fp32 session vision data)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    get_filename_component(name ${folder} NAME)
    add_executable(test_${name} ${sources})
    target_link_libraries(test_${name} PRIVATE octet_test_support)
    octet_configure_test(test_${name})
    add_test(NAME ${name} COMMAND test_${name})
  endif()
endforeach()
target_compile_definitions(test_ops PRIVATE OCTET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

option(OCTET_BUILD_FUZZERS "Build the libFuzzer targets; the `fuzz` preset has their flags" OFF)
if(OCTET_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()
