# Parses the common system headers once instead of once a file, which takes about a third off a
# build from nothing. It is off by default, because it hides a missing #include.

set(headers <algorithm> <array> <cmath> <cstring> <filesystem> <functional> <map> <memory>
            <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>
            <fmt/core.h>)

function(octet_precompile target)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  octet_prepare_precompiled(${target})
endfunction()

function(octet_prepare_precompiled target)
  # ccache needs these to recognise a precompiled header.
  target_compile_options(${target} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  # A file with options of its own cannot use a header that was compiled without them.
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
        PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

octet_precompile(octet_library ${headers})
if(TARGET octet)
  octet_precompile(octet ${headers})
endif()
if(OCTET_BUILD_TESTS)
  # The test programs have the same flags, so they share the first one's.
  get_directory_property(programs DIRECTORY test BUILDSYSTEM_TARGETS)
  list(FILTER programs INCLUDE REGEX "^test_")
  list(POP_FRONT programs first)
  octet_precompile(${first} ${headers} <random> <sstream>)
  foreach(program ${programs})
    target_precompile_headers(${program} REUSE_FROM ${first})
    octet_prepare_precompiled(${program})
  endforeach()
endif()
