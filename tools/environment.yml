# What octet needs to build, from conda-forge. stb_image.h, a single header, comes from the system
# or from -DSTB_INCLUDE_DIR.
name: octet
channels: [conda-forge]
dependencies:
  - cli11
  - cmake
  - cxx-compiler
  - doctest
  - fmt
  - libjpeg-turbo
  - libprotobuf
  - libwebp-base
  - libzip
  - ninja
  - nlohmann_json
  - onnx
  - xsimd
  - zlib
