#include "ops/common/runs.h"

#include <algorithm>
#include <cstring>

#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

template <size_t Size>
void copy_runs(Runs& run, const std::byte* from, std::byte* to) {
  constexpr auto kSize = static_cast<int64_t>(Size);
  const int64_t from_step = run.step(0) * kSize;
  const int64_t to_step = run.step(1) * kSize;
  for (; run; run.next()) {
    const std::byte* source = from + run.offset(0) * kSize;
    std::byte* target = to + run.offset(1) * kSize;
    const int64_t length = run.length();
    if (from_step == kSize && to_step == kSize) {
      std::memcpy(target, source, length * kSize);
    } else if (from_step == 0 && to_step == kSize) {
      std::byte value[Size];
      std::memcpy(value, source, Size);
      for (int64_t i = 0; i < length; ++i) std::memcpy(target + i * kSize, value, Size);
    } else {
      for (int64_t i = 0; i < length; ++i) {
        std::memcpy(target + i * to_step, source + i * from_step, Size);
      }
    }
  }
}

}  // namespace

Runs::Runs(const Shape& shape, std::initializer_list<Shape> strides, int64_t longest)
    : elements_(shape.elements()), longest_(longest) {
  for (size_t axis = elements_ > 0 ? shape.size() : 0; axis-- > 0;) {
    if (shape[axis] == 1) continue;
    PerOperand along{};
    bool merges = !sizes_.empty();
    for (size_t i = 0; i < strides.size(); ++i) {
      along[i] = strides.begin()[i][axis];
      merges = merges && along[i] == strides_[sizes_.size() - 1][i] * sizes_.back();
    }
    if (merges) {
      sizes_.back() *= shape[axis];
    } else {
      strides_[sizes_.size()] = along;
      sizes_.push_back(shape[axis]);
    }
  }
  if (sizes_.empty()) sizes_.push_back(1);
  index_.resize(sizes_.size());
  length_ = std::min(longest_, sizes_[0]);
}

void Runs::next() {
  position_ += length_;
  column_ += length_;
  if (column_ == sizes_[0]) {
    column_ = 0;
    for (size_t axis = 1; axis < sizes_.size(); ++axis) {
      const int64_t move = index_[axis] + 1 < sizes_[axis] ? 1 : -index_[axis];
      index_[axis] += move;
      for (size_t i = 0; i < kMaxOperands; ++i) offsets_[i] += move * strides_[axis][i];
      if (move == 1) break;
    }
  }
  length_ = std::min(longest_, sizes_[0] - column_);
}

void copy_block(const Shape& shape, size_t size, const std::byte* from, const Shape& from_strides,
                std::byte* to, const Shape& to_strides) {
  Runs runs(shape, {from_strides, to_strides});
  switch (size) {
    case 1: return copy_runs<1>(runs, from, to);
    case 2: return copy_runs<2>(runs, from, to);
    case 4: return copy_runs<4>(runs, from, to);
    default: return copy_runs<8>(runs, from, to);
  }
}

void copy_view(const Tensor& from, int64_t offset, const Shape& shape, const Shape& strides,
               Tensor& to) {
  copy_block(shape, element_size(to.type()), address_of(from, offset), strides, address_of(to),
             dense_strides(shape));
}

void copy_elements(const Tensor& from, int64_t from_index, Tensor& to, int64_t to_index,
                   int64_t count) {
  ElementCopier(from, to)(from_index, to_index, count);
}

}  // namespace octet
