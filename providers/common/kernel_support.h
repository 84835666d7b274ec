#pragma once

// What the steps of every provider are made with.

#include <utility>

#include "providers/provider.h"
#include "providers/simd/rows.h"
#include "runtime/aligned.h"

namespace octet {

/// A kernel that calls `run(args)`.
template <typename Run>
std::unique_ptr<Kernel> make_kernel(Run run, const KernelNeeds& needs = {}) {
  struct Adapter final : Kernel {
    explicit Adapter(Run body) : function(std::move(body)) {}
    void run(const KernelArgs& args) const override { function(args); }
    Run function;
  };
  auto kernel = std::make_unique<Adapter>(std::move(run));
  kernel->needs = needs;
  return kernel;
}

/// A claim with no operands yet.
inline Claim start_claim(std::vector<NodeId> nodes, std::string kernel_name) {
  Claim claim;
  claim.nodes = std::move(nodes);
  claim.kernel_name = std::move(kernel_name);
  return claim;
}

/// An operand for a kernel that follows pixel strides.
inline Operand operand(ValueId value, Layout layout = Layout::ChannelsLast) {
  return {value, layout, layout == Layout::ChannelsLast};
}

template <typename T>
T* scratch_as(std::byte* scratch) {
  return reinterpret_cast<T*>(scratch);
}

template <typename T>
Rows<const T> readable(Rows<T> rows) {
  return {rows.data, rows.stride};
}

/// The part of a matrix from an element on. Null stays null.
template <typename T>
Rows<T> from(Rows<T> rows, int64_t row, int64_t column = 0) {
  if (rows.data) rows.data += row * rows.stride + column;
  return rows;
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool holds(int64_t index) const { return begin <= index && index < end; }
  bool operator==(const Range&) const = default;
};

/// Piece `index` of [0, count) cut into `pieces` even ones.
inline Range piece(int64_t count, int64_t pieces, int64_t index) {
  return {count * index / pieces, count * (index + 1) / pieces};
}

}  // namespace octet
