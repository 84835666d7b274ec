#pragma once

// The files that make up a model. These functions pass over the weights, so they are quick, and
// they leave it to the reader to find fault with a model.

#include <cstdint>
#include <filesystem>
#include <set>

namespace octet {

/// The real paths of the existing files that a model names as its external data.
std::set<std::filesystem::path> external_files(const std::filesystem::path& model);

/// The size of the model's file and of its external data.
uint64_t model_bytes(const std::filesystem::path& model);

/// `FileGuard::note_input` for each of the model's files.
void note_model(const std::filesystem::path& model);

/// Where octet puts the external data of `model`, given a hash of that data.
std::filesystem::path data_file_for(const std::filesystem::path& model, uint64_t hash);

/// Removes each file so named that no model in the folder uses, if it can.
void remove_unused_data(const std::filesystem::path& model);

}  // namespace octet
