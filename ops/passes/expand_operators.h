#pragma once

#include <string_view>
#include <vector>

namespace octet {

struct OperatorName {
  std::string_view domain;
  std::string_view name;
};

/// The operators that `expand_operators` rewrites, sorted by domain and name.
std::vector<OperatorName> expanded_operators();

}  // namespace octet
