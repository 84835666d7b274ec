// Reads the bytes as a .npz archive if they start like one, and otherwise as a .npy file.

#include <octet/tensor.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "data/npz.h"
#include "test/fuzz/target.h"

void fuzz(std::string_view bytes) {
  static const int file = ::memfd_create("array", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (::ftruncate(file, 0) != 0 || ::pwrite(file, bytes.data(), bytes.size(), 0) < 0) std::abort();
  if (bytes.starts_with("PK")) {
    octet::vision::load_npz(path);
  } else {
    octet::load_npy(path).clone();
  }
}
