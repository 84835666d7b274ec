# libzip, which reads .npz archives. Its own CMake package can require programs that are not
# installed with the library.

find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
target_include_directories(octet_library SYSTEM PRIVATE ${ZIP_INCLUDE_DIR})
target_link_libraries(octet_library PRIVATE ${ZIP_LIBRARY})
