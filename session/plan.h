#pragma once

#include <span>
#include <vector>

#include "session/matching.h"

namespace octet {

/// A matching bound to one set of input shapes: its kernels, and the places of their operands.
/// Immutable, so runs can share it.
class Plan {
 public:
  /// Where a slot lies in its storage.
  struct Place {
    size_t offset = 0;
    int64_t pixel_stride = 0;
  };

  /// For the inputs that `shapes` has now. Throws if a run could not keep within `max_memory`.
  Plan(std::span<const TensorInfo> inputs, std::shared_ptr<Matching> matching,
       const ShapeTable& shapes);
  /// A plan with no steps of its own, which runs `item` on each item of the batch.
  Plan(std::span<const TensorInfo> inputs, std::shared_ptr<const Plan> item);

  bool fits(std::span<const Tensor> inputs) const;
  /// The plan that has the steps: this one, or that for an item.
  const Plan& steps() const { return item_ ? *item_ : *this; }

  const std::shared_ptr<const Matching>& matching() const { return matching_; }
  /// Null for a step that has nothing to run.
  const Kernel* kernel(size_t step) const { return kernels_[step].get(); }
  const Place& place(size_t slot) const { return places_[slot]; }
  Shape shape(size_t slot) const;
  const Tensor& shape_value(size_t index) const { return *shape_values_[index]; }
  StepInfo describe(size_t step) const;

  /// The arena holds the values, then the shared scratch, then each thread's.
  size_t value_bytes() const { return value_bytes_; }
  size_t shared_scratch() const { return shared_scratch_; }
  size_t thread_scratch() const { return thread_scratch_; }
  size_t working_bytes() const;

 private:
  void remember(std::span<const TensorInfo> inputs);
  void place_slots(const ShapeTable& shapes);
  void require_room(const ShapeTable& shapes) const;

  /// The type, rank and sizes of input after input.
  std::vector<int64_t> inputs_;
  std::vector<std::pair<size_t, Tensor>> known_inputs_;
  std::shared_ptr<const Plan> item_;
  std::shared_ptr<const Matching> matching_;  ///< Before the kernels, which refer to it.
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  std::vector<std::shared_ptr<const Tensor>> shape_values_;
  std::vector<Place> places_;
  std::vector<int64_t> sizes_;  ///< The shapes of slot after slot.
  std::vector<uint32_t> ends_of_shapes_;
  size_t value_bytes_ = 0;
  size_t shared_scratch_ = 0;
  size_t thread_scratch_ = 0;
};

}  // namespace octet
