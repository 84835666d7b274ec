#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>

namespace octet::test {

/// An empty folder for the length of one test.
struct Folder {
  Folder() { std::filesystem::create_directories(path); }
  ~Folder() { std::filesystem::remove_all(path); }
  auto files() const { return std::distance(std::filesystem::directory_iterator(path), {}); }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("octet-files-" + std::to_string(::getpid()));
};

}  // namespace octet::test
