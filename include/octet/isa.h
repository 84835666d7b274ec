#pragma once

#include <octet/export.h>

#include <string>
#include <string_view>
#include <vector>

namespace octet {

/// The instruction sets that octet has kernels for. Integer results are the same on all of them.
enum class Isa { Portable, Avx2, AvxVnni, Avx512, Avx512Vnni, Amx, Neon, NeonDot, NeonI8mm };

/// The sets that this CPU and operating system can run, slowest first. Never empty.
OCTET_API std::vector<Isa> supported_isas();

/// "portable", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon", "neondot" or "neoni8mm".
OCTET_API std::string to_string(Isa isa);

/// The inverse of `to_string`, in any letter case. Throws on another name.
OCTET_API Isa parse_isa(std::string_view name);

}  // namespace octet
