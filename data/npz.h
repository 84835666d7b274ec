#pragma once

#include <octet/tensor.h>

#include <filesystem>

namespace octet::vision {

/// The arrays of a file from `numpy.savez` or `numpy.savez_compressed`, under their keys.
/// The file, and its arrays together, must each be under 2 GB.
Feeds load_npz(const std::filesystem::path& path);

}  // namespace octet::vision
