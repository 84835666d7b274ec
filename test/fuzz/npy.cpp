// Reads the bytes as a .npz archive if they start like one, and otherwise as a .npy file.

#include <octet/tensor.h>

#include "data/npz.h"
#include "test/fuzz/target.h"

void fuzz(std::string_view bytes) {
  const std::string& path = as_file(bytes);
  if (bytes.starts_with("PK")) {
    octet::vision::load_npz(path);
  } else {
    octet::load_npy(path).clone();
  }
}
