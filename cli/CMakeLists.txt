octet_find_package(CLI11 2.1 libcli11-dev)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(octet ${sources})
octet_configure_target(octet)
set_target_properties(octet PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(octet PRIVATE octet::octet CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
                                    Threads::Threads)
# For the private headers that docs/architecture.md allows.
target_include_directories(octet PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(octet SYSTEM PRIVATE ${STB_INCLUDE_DIR})
# The program spends its time in the library, and CLI11 is slow to optimize.
target_compile_options(octet PRIVATE -O1)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
