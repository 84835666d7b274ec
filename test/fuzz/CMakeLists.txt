# libFuzzer targets, for the `fuzz` preset. docs/reliability.md says how to run them.

foreach(name model npy image labels configuration)
  add_executable(fuzz_${name} ${name}.cpp)
  octet_configure_test(fuzz_${name})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  list(APPEND fuzzers fuzz_${name})
endforeach()
target_sources(fuzz_model PRIVATE model_mutator.cpp)
target_include_directories(fuzz_model SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
# Only the library's coverage should guide the search.
set_source_files_properties(model.cpp model_mutator.cpp
  PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)

add_executable(write_random_graphs write_random_graphs.cpp)
target_link_libraries(write_random_graphs PRIVATE octet_test_support)
octet_configure_test(write_random_graphs)

add_custom_target(fuzzers DEPENDS ${fuzzers} write_random_graphs)
