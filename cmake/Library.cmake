# The library: every source file in these folders.
set(OCTET_LAYERS runtime ops quant providers session vision data capi)

find_package(Threads REQUIRED)
octet_find_package(fmt 9 libfmt-dev)
octet_find_package(nlohmann_json 3.11 nlohmann-json3-dev)
octet_find_package(xsimd 8.1 libxsimd-dev)
include(${CMAKE_CURRENT_LIST_DIR}/Images.cmake)

list(TRANSFORM OCTET_LAYERS APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
octet_apply_isa_flags(sources)
# The reference kernels spend their time in these files' loops, which need this to be vectorized.
octet_set_source_property(COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3;-fno-trapping-math>"
  ops/common/elements.cpp ops/common/extremes.cpp ops/common/runs.cpp
  ops/reference/conv.cpp ops/reference/matmul.cpp ops/reference/quantization.cpp)
# The quantizer's inner loops; g++ vectorises them only at -O3.
octet_set_source_property(COMPILE_OPTIONS -O3
  quant/calibrate/moments.cpp quant/calibrate/statistics.cpp quant/correct/block_weights.cpp
  quant/correct/feedback.cpp quant/correct/weights.cpp)
# Code that edits graphs or reads text is a quarter of the library, so it is compiled for size.
set(OCTET_COLD_OPTIMIZATION "$<$<CONFIG:Release>:-Os>" CACHE STRING "The level of such files")
file(GLOB cold RELATIVE ${PROJECT_SOURCE_DIR} ops/passes/*.cpp quant/driver/*.cpp quant/emit/*.cpp
  quant/place/*.cpp vision/*label*.cpp vision/*recipe*.cpp session/trace.cpp data/folders.cpp
  quant/correct/channel_classes.cpp quant/measure/detection_heads.cpp ops/known_attributes.cpp
  runtime/formats/onnx/write_model.cpp)
list(FILTER cold EXCLUDE REGEX "passes/(.*weights|pack_blocks|widen_float16|shape_table)")
octet_set_source_property(COMPILE_OPTIONS "${OCTET_COLD_OPTIMIZATION}" ${cold})
octet_set_source_property(COMPILE_DEFINITIONS OCTET_VERSION="${PROJECT_VERSION}" session/system.cpp)

# The registry calls each operator family by name, so a static link cannot drop one.
file(GLOB families CONFIGURE_DEPENDS ops/reference/*.cpp)
list(TRANSFORM families REPLACE "^.*/([^/]+)[.]cpp$" "\\1_ops")
list(JOIN families "," families)
octet_set_source_property(COMPILE_DEFINITIONS OCTET_OPERATOR_FAMILIES=${families} ops/registry.cpp)

add_library(octet_library STATIC ${sources})
add_library(octet::octet ALIAS octet_library)
add_library(octet::static ALIAS octet_library)
octet_configure_target(octet_library)
set_target_properties(octet_library PROPERTIES OUTPUT_NAME octet)
octet_add_image_decoders(octet_library)
target_include_directories(octet_library
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR})
# Debian's xsimd target names xtl without finding it; octet needs only the headers.
target_include_directories(octet_library SYSTEM PRIVATE ${xsimd_INCLUDE_DIRS})
target_link_libraries(octet_library PRIVATE Threads::Threads fmt::fmt
                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

include(${CMAKE_CURRENT_LIST_DIR}/Zip.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/OnnxProto.cmake)
octet_add_onnx_proto(octet_library)
