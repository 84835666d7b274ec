# protobuf-lite classes for the ONNX format, generated from the installed onnx.proto. They live in
# octet::proto, so that a process may also hold other libraries' copies of ONNX.

# Recent protobuf needs abseil, which only its own package file knows; Debian 12's has no such file.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf QUIET)
endif()
octet_require_version(protobuf "${Protobuf_VERSION}" 3.21 libprotobuf-dev)

# Debian keeps the schema among the headers, and conda-forge in onnx's Python package.
set(prefixes ${CMAKE_PREFIX_PATH} $ENV{CONDA_PREFIX})
list(TRANSFORM prefixes APPEND "/lib/python3*/site-packages")
file(GLOB python_packages ${prefixes})
find_file(OCTET_ONNX_PROTO onnx/onnx.proto HINTS ${python_packages} PATH_SUFFIXES include REQUIRED
          DOC "The schema of the ONNX format, from the onnx package")

# Adds a field that older onnx packages lack to a message of the variable `schema`.
function(octet_require_field message_name field)
  if(NOT schema MATCHES "${field}")
    string(REPLACE "message ${message_name} {" "message ${message_name} {\n  ${field}"
           schema "${schema}")
    set(schema "${schema}" PARENT_SCOPE)
  endif()
endfunction()

function(octet_add_onnx_proto target)
  file(READ ${OCTET_ONNX_PROTO} schema)
  string(REPLACE "package onnx;" "package octet.proto;" schema "${schema}")
  string(REPLACE "option optimize_for = LITE_RUNTIME;" "" schema "${schema}")
  string(APPEND schema "option optimize_for = LITE_RUNTIME;\n")
  octet_require_field(NodeProto "optional string overload = 8;")
  octet_require_field(FunctionProto "repeated AttributeProto attribute_proto = 11;")
  octet_require_field(FunctionProto "optional string overload = 13;")

  set(folder ${PROJECT_BINARY_DIR}/generated)
  file(WRITE ${folder}/octet_onnx.proto.in "${schema}")
  # Leaves an unchanged schema alone, so that configuring again rebuilds nothing.
  configure_file(${folder}/octet_onnx.proto.in ${folder}/octet_onnx.proto COPYONLY)
  add_custom_command(
    OUTPUT ${folder}/octet_onnx.pb.cc ${folder}/octet_onnx.pb.h
    COMMAND protobuf::protoc --cpp_out=. octet_onnx.proto
    WORKING_DIRECTORY ${folder}
    DEPENDS ${folder}/octet_onnx.proto)
  set_source_files_properties(${folder}/octet_onnx.pb.cc PROPERTIES COMPILE_OPTIONS "-w;-Os")
  target_sources(${target} PRIVATE ${folder}/octet_onnx.pb.cc)
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
  target_link_libraries(${target} PRIVATE protobuf::libprotobuf-lite)
endfunction()
