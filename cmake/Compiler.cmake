# Compiler settings for octet's own targets.

function(octet_configure_target target)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # A project that embeds octet and names no build type should still get a fast one.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O2>)
  # Contraction into FMA would make rounding differ between instruction sets.
  target_compile_options(${target} PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno)
  # g++ 12 reports overlaps that cannot happen inside std::string (GCC bug 105329).
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
  # fmt 12 leaves fmt::format out of <fmt/core.h>, and deprecates the only way that fmt 9 has of
  # reading a format string.
  if(fmt_VERSION VERSION_GREATER_EQUAL 12)
    target_compile_definitions(${target} PRIVATE FMT_DEPRECATED_HEAVY_CORE)
    target_compile_options(${target} PRIVATE -Wno-deprecated-declarations)
  endif()
  if(OCTET_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
endfunction()

# CMake accepts properties for a file that does not exist, so they would lapse when it moves.
function(octet_set_source_property property value)
  foreach(source ${ARGN})
    if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${source})
      message(FATAL_ERROR "${source} is given ${property}, but does not exist")
    endif()
    set_property(SOURCE ${source} PROPERTY ${property} "${value}")
  endforeach()
endfunction()

# A source file named *_<isa>.cpp holds kernels for that instruction set, and only it may use them.
set(OCTET_X86_ISAS avx2 avxvnni avx512 avx512vnni amx)
set(OCTET_ARM_ISAS neon neondot neoni8mm)
set(OCTET_FLAGS_portable "")
set(OCTET_FLAGS_avx2 -mavx2 -mfma)
set(OCTET_FLAGS_avxvnni ${OCTET_FLAGS_avx2} -mavxvnni)
set(OCTET_FLAGS_avx512 ${OCTET_FLAGS_avx2} -mavx512f -mavx512cd -mavx512bw -mavx512dq -mavx512vl)
set(OCTET_FLAGS_avx512vnni ${OCTET_FLAGS_avx512} -mavx512vnni)
set(OCTET_FLAGS_amx ${OCTET_FLAGS_avx512vnni})  # Its tile instructions are in assembly.
# Scheduling before registers are allocated makes g++ load far ahead, and spill a tile's sums.
set(OCTET_FLAGS_neon "$<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>")
set(OCTET_FLAGS_neondot ${OCTET_FLAGS_neon} -march=armv8.2-a+dotprod)
set(OCTET_FLAGS_neoni8mm ${OCTET_FLAGS_neon} -march=armv8.2-a+dotprod+i8mm)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(OCTET_ISAS portable ${OCTET_X86_ISAS})
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(OCTET_ISAS portable ${OCTET_ARM_ISAS})
  set(OCTET_FLAGS_portable ${OCTET_FLAGS_neon})  # The fp32 kernels use NEON as they are.
else()
  set(OCTET_ISAS portable)
endif()
set(OCTET_KERNEL_OPTIMIZATION -O3 CACHE STRING "The optimization level of the kernel files")

# Gives each kernel file in the list variable its flags, and drops those for other CPUs.
function(octet_apply_isa_flags list_name)
  set(sources ${${list_name}})
  foreach(isa portable ${OCTET_X86_ISAS} ${OCTET_ARM_ISAS})
    set(kernels ${sources})
    list(FILTER kernels INCLUDE REGEX "_${isa}\\.cpp$")
    if(isa IN_LIST OCTET_ISAS)
      # g++ 12 warns about the deliberately undefined vectors in its own intrinsics.
      set(flags ${OCTET_FLAGS_${isa}} ${OCTET_KERNEL_OPTIMIZATION}
        "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>"
        "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
      set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${flags}")
    else()
      list(FILTER sources EXCLUDE REGEX "_${isa}\\.cpp$")
    endif()
  endforeach()
  set(${list_name} ${sources} PARENT_SCOPE)
endfunction()
