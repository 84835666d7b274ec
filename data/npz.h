#pragma once

#include <octet/tensor.h>

#include <filesystem>
#include <functional>

namespace octet::vision {

/// Whether to read the array under a key, given how many arrays the file has.
using ArrayFilter = std::function<bool(const std::string& key, size_t arrays)>;

/// The arrays of a file from `numpy.savez` or `numpy.savez_compressed`, under their keys.
/// The file, and its arrays together, must each be under 2 GB. An array that is not wanted may
/// hold anything, such as strings or pickled objects.
Feeds load_npz(const std::filesystem::path& path, const ArrayFilter& is_wanted = nullptr);

}  // namespace octet::vision
