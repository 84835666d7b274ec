# Read after llama.cpp's project() call, when pip builds it for `make bench`.

# Its Python package forces this option on in the cache, but never loads that library.
set(LLAMA_BUILD_COMMON OFF)

# g++ 12's _tile_loadconfig claims to read only 8 bytes, so the stores that fill the rest of the AMX
# configuration are removed as dead, and the first matrix product crashes.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
  cmake_language(DEFER CALL set_source_files_properties ggml/src/ggml-cpu/amx/mmq.cpp
    TARGET_DIRECTORY ggml-cpu PROPERTIES COMPILE_FLAGS "-fno-tree-dse -fno-dse")
endif()
