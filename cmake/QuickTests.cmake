# A few of the tests and only the code that they run, for a quick build under ThreadSanitizer or for
# another CPU.

file(GLOB_RECURSE unused quant/*.cpp vision/*.cpp data/*.cpp capi/*.cpp)
get_target_property(sources octet_library SOURCES)
list(REMOVE_ITEM sources ${unused})
set_target_properties(octet_library PROPERTIES SOURCES "${sources}")

if(OCTET_ONLY_THREAD_TESTS)
  octet_find_package(doctest 2.4 doctest-dev)
  add_executable(test_threads
    test/runtime/thread_pool_test.cpp test/session/concurrency_test.cpp
    test/session/fixture.cpp test/support/graph_builder.cpp test/support/main.cpp)
  octet_configure_target(test_threads)
  target_include_directories(test_threads PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(test_threads PRIVATE octet::octet doctest::doctest fmt::fmt)
endif()
