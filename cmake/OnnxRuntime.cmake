# libonnxruntime.so.1: ONNX Runtime's C API over octet's public one. It is built only where ONNX
# Runtime's header is found, and the target `onnxruntime` does nothing elsewhere.

set(OCTET_ONNXRUNTIME_PREFIX "" CACHE PATH "Where ONNX Runtime's C++ package is installed")
add_custom_target(onnxruntime)

find_path(ort_headers onnxruntime_c_api.h NO_CACHE HINTS ${OCTET_ONNXRUNTIME_PREFIX}/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
set(header_release 0)
if(ort_headers)
  file(STRINGS ${ort_headers}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" header_release "${line}")
endif()
if(header_release LESS 20)
  message(STATUS "Leaving libonnxruntime out: it needs onnxruntime_c_api.h, of 1.20 or later")
  return()
endif()

# The newest release whose programs are served. Slots that the header lacks are refused by number,
# which will not do before 1.24: until then the table gained calls that every program makes.
set(newest_release ${header_release})
if(header_release GREATER_EQUAL 24 AND header_release LESS 32)
  set(newest_release 32)
endif()

# Writes a macro for each table in the headers, which applies its argument to each slot's name.
function(octet_list_slots output)
  file(GLOB headers ${ort_headers}/onnxruntime_c_api.h ${ort_headers}/onnxruntime_ep_c_api.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(name "[A-Za-z0-9_]+")
  set(forms "ORT_API2_STATUS\\([ \n]*${name}" "ORT_CLASS_RELEASE\\(${name}"
            "ORT_API_T\\([^,]+,[ \n]*${name}" "[a-zA-Z][^(\n]*\\(ORT_API_CALL\\* ${name}")
  list(JOIN forms "|" forms)
  set(macros "#pragma once\n")
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nstruct Ort[A-Za-z]*Api {" openings "${text}")
    foreach(opening ${openings})
      string(FIND "${text}" "${opening}" start)
      string(SUBSTRING "${text}" ${start} -1 body)
      string(FIND "${body}" "\n};" length)
      string(SUBSTRING "${body}" 0 ${length} body)
      string(REGEX MATCH "Ort[A-Za-z]*Api" table "${opening}")
      string(APPEND macros "\n#define OCTET_SLOTS_OF_${table}(X)")
      string(REGEX MATCHALL "\n  (${forms})" slots "${body}")
      foreach(slot ${slots})
        string(REPLACE "ORT_CLASS_RELEASE(" "Release" slot "${slot}")
        string(REGEX MATCH "${name}$" slot "${slot}")
        string(APPEND macros " \\\n  X(${slot})")
      endforeach()
      string(APPEND macros "\n")
    endforeach()
  endforeach()
  file(GENERATE OUTPUT ${output} CONTENT "${macros}")
endfunction()

# A linked program demands the version node of its own release. The nodes are empty: the dynamic
# linker binds a reference of any version to a symbol that has none.
function(octet_write_version_script output)
  set(script "OCTET_PRIVATE { local: _Z*; };\n")
  foreach(minor RANGE 14 ${newest_release})
    foreach(patch RANGE 9)
      string(APPEND script "VERS_1.${minor}.${patch} {};\n")
    endforeach()
  endforeach()
  file(GENERATE OUTPUT ${output} CONTENT "${script}")
endfunction()

set(generated ${PROJECT_BINARY_DIR}/ortapi)
octet_list_slots(${generated}/onnxruntime_slots.h)
octet_write_version_script(${generated}/versions.map)

file(GLOB sources CONFIGURE_DEPENDS ortapi/*.cpp)
add_library(octet_onnxruntime SHARED ${sources})
add_dependencies(onnxruntime octet_onnxruntime)
octet_configure_target(octet_onnxruntime)
target_include_directories(octet_onnxruntime SYSTEM PRIVATE ${ort_headers} ${generated})
octet_set_source_property(COMPILE_DEFINITIONS
  "OCTET_NEWEST_RELEASE=${newest_release};OCTET_NEWEST_VERSION=\"1.${newest_release}.0\""
  ortapi/tables.cpp)
# With the static library inside it, the one file can be copied over a program's own ONNX Runtime.
target_link_libraries(octet_onnxruntime PRIVATE octet::static fmt::fmt Threads::Threads)
# It is never unloaded, since a binding may close it while a session's threads are still ending.
target_link_options(octet_onnxruntime PRIVATE
  LINKER:--no-undefined,--as-needed,--exclude-libs,ALL,-z,nodelete
  LINKER:--version-script=${generated}/versions.map)
set(folder ${PROJECT_BINARY_DIR}/onnxruntime)
set_target_properties(octet_onnxruntime PROPERTIES
  OUTPUT_NAME onnxruntime
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${folder}
  LINK_DEPENDS ${generated}/versions.map)

# A folder of its own, so that it replaces ONNX Runtime only for a program that is pointed there.
set(destination ${CMAKE_INSTALL_LIBDIR}/octet/onnxruntime)
install(TARGETS octet_onnxruntime LIBRARY DESTINATION ${destination})

# Until 1.19 the soname had the whole version, and Debian 13's has the minor one.
file(MAKE_DIRECTORY ${folder})
foreach(version 1.14.0 1.14.1 1.15.0 1.15.1 1.16.0 1.16.1 1.16.2 1.16.3 1.17.0 1.17.1 1.17.3
                1.18.0 1.18.1 1.18.2 1.21)
  file(CREATE_LINK libonnxruntime.so.1 ${folder}/libonnxruntime.so.${version} SYMBOLIC)
  install(FILES ${folder}/libonnxruntime.so.${version} DESTINATION ${destination})
endforeach()

# Programs on ONNX Runtime's own header and library, for the tests and the benchmark to move.
find_library(ort_library onnxruntime NO_CACHE HINTS ${OCTET_ONNXRUNTIME_PREFIX}/lib)
if(OCTET_BUILD_TESTS AND ort_library)
  foreach(source test/ortapi/client.cpp bench/linked_program.cpp)
    cmake_path(GET source STEM stem)
    add_executable(ortapi_${stem} ${source})
    octet_configure_target(ortapi_${stem})
    target_compile_options(ortapi_${stem} PRIVATE -O0)
    target_include_directories(ortapi_${stem} SYSTEM PRIVATE ${ort_headers})
    target_link_libraries(ortapi_${stem} PRIVATE ${ort_library} Threads::Threads)
    # conda-forge's library brings a newer libstdc++, which is found only at run time. And
    # LD_LIBRARY_PATH overrides a RUNPATH, but not an RPATH.
    target_link_options(ortapi_${stem} PRIVATE LINKER:--allow-shlib-undefined,--enable-new-dtags)
    set_target_properties(ortapi_${stem} PROPERTIES
      OUTPUT_NAME ${stem} RUNTIME_OUTPUT_DIRECTORY ${generated})
  endforeach()
endif()
