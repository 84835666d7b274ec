# The compiled parts of `make bench`.

add_executable(bench_worker worker.cpp)
target_link_libraries(bench_worker PRIVATE octet::octet nlohmann_json::nlohmann_json)
target_compile_options(bench_worker PRIVATE -O0)  # It only calls the library.

add_executable(bench_peak peak.cpp)
target_link_libraries(bench_peak PRIVATE octet::octet Threads::Threads)

add_executable(bench_sessions sessions.cpp)
target_link_libraries(bench_sessions PRIVATE octet::octet Threads::Threads)

add_library(bench_cpuid_mask MODULE cpuid_mask.cpp)
add_library(bench_count_instructions MODULE count_instructions.cpp)

foreach(target bench_worker bench_peak bench_sessions bench_cpuid_mask bench_count_instructions)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  octet_configure_target(${target})
endforeach()
add_custom_target(bench_programs DEPENDS bench_worker bench_peak bench_sessions bench_cpuid_mask)
