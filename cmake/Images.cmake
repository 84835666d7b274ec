# The image decoders that vision/ uses.

function(octet_add_image_decoders target)
  find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
  find_path(WEBP_INCLUDE_DIR webp/decode.h REQUIRED)
  find_library(WEBP_LIBRARY webp REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${STB_INCLUDE_DIR} ${WEBP_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${WEBP_LIBRARY})
  find_package(JPEG REQUIRED)
  # Debian keeps this header apart, in a folder for each architecture.
  find_path(JPEG_CONFIG_DIR jconfig.h HINTS ${JPEG_INCLUDE_DIRS} REQUIRED)
  set(jpeg_folders ${JPEG_INCLUDE_DIRS} ${JPEG_CONFIG_DIR})
  list(REMOVE_ITEM jpeg_folders ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  octet_set_source_property(INCLUDE_DIRECTORIES "${jpeg_folders}" vision/libjpeg.cpp)
  target_link_libraries(${target} PRIVATE ${JPEG_LIBRARIES})
  # g++ vectorises these loops only at -O3.
  octet_set_source_property(COMPILE_OPTIONS -O3 vision/input_writer.cpp)
endfunction()
