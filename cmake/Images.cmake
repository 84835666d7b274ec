# The image decoders that vision/ uses.

function(octet_add_image_decoders target)
  find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)
  find_path(WEBP_INCLUDE_DIR webp/decode.h REQUIRED)
  find_library(WEBP_LIBRARY webp REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${STB_INCLUDE_DIR} ${WEBP_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${WEBP_LIBRARY})
  # g++ vectorises these loops only at -O3.
  octet_set_source_property(COMPILE_OPTIONS -O3 vision/resize.cpp)
endfunction()
