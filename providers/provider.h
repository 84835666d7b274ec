#pragma once

// The contract between the partitioner and the providers. Work is split in two, so that a new input
// shape is cheap. Matching offers each node and gets a `Claim`; it is done again only when a
// question that it asked about shapes gets another answer. Binding turns each claim into a `Kernel`
// for the shapes in hand.

#include <octet/isa.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ops/patterns/pattern_context.h"
#include "providers/shape_guards.h"
#include "runtime/thread_pool.h"

namespace octet {

/// How a value of shape [N, C, spatial...] lies in memory.
enum class Layout {
  Plain,         ///< As ONNX has it.
  ChannelsLast,  ///< [N, spatial..., C]; for rank 3 and above.
};

/// A value that a step reads or writes. The planner converts where neighbours disagree.
struct Operand {
  ValueId value = ValueId::None;
  Layout layout = Layout::Plain;
  /// The kernel honours `Buffer::pixel_stride`, so a `ChannelsLast` value may be a range of
  /// channels inside a wider one.
  bool strided = false;
};

/// An operand's memory during a run, aligned to its element only. A kernel must not touch
/// anything outside the operand's own elements. Outputs never overlap inputs, but
/// for `Claim::updates_input`.
struct Buffer {
  void* data = nullptr;
  /// Elements from one pixel to the next under `ChannelsLast`: C, unless the operand is `strided`.
  int64_t pixel_stride = 0;

  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

struct KernelArgs {
  std::span<const Buffer> inputs;
  std::span<const Buffer> outputs;
  ThreadPool& pool;
  /// `KernelNeeds::shared_scratch` bytes of garbage, 64-byte aligned.
  std::byte* shared_scratch;
  std::byte* thread_scratch_base;
  size_t thread_scratch_stride;

  /// `KernelNeeds::thread_scratch` bytes of garbage for one thread of the pool, 64-byte aligned.
  std::byte* thread_scratch(int thread) const {
    return thread_scratch_base + thread * thread_scratch_stride;
  }
};

struct KernelNeeds {
  size_t shared_scratch = 0;
  size_t thread_scratch = 0;
  int64_t multiply_adds = 0;  ///< For reports.
};

/// Code bound to shapes and weights. Concurrent runs share it, so `run` changes nothing in it,
/// and allocates nothing. Results must not depend on the number of threads.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const KernelArgs& args) const = 0;
  /// For a kernel that is chosen while binding: stands for `Claim::kernel_name` unless empty.
  virtual std::string name() const { return {}; }

  KernelNeeds needs;
};

/// What is the same for all the plans of a session.
class Target {
 public:
  virtual ~Target() = default;

  virtual Isa isa() const = 0;
  virtual int threads() const = 0;
  /// If so, float steps too must give the same bits on every CPU, or a later Q could differ.
  virtual bool model_is_quantized() const = 0;

  /// Packs weights, or finds them packed for another plan. `recipe` must spell out everything but
  /// `source` that the result depends on, its type included. Finding them takes about a
  /// microsecond, so light steps do it while matching.
  template <typename T, typename Pack>
  std::shared_ptr<const T> packed(const Tensor& source, const std::string& recipe, Pack pack) {
    return std::static_pointer_cast<const T>(
        find_or_pack(source, recipe, [&] { return std::make_shared<const T>(pack()); }));
  }

 private:
  virtual std::shared_ptr<const void> find_or_pack(
      const Tensor& source, const std::string& recipe,
      const std::function<std::shared_ptr<const void>()>& pack) = 0;
};

/// Makes a claim's kernel for the shapes in hand, and cannot decline. It may look only at the
/// values of the claim's nodes and at its operands: the kernel serves until one of those changes.
/// The kernel may refer to what the function holds, and both to the graph, but neither to the
/// table.
using Bind = std::function<std::unique_ptr<Kernel>(const ShapeTable&, Target&)>;

/// A provider's offer to compute some nodes in one step.
struct Claim {
  /// The offered node first. Nodes downstream of it are fused into the step, and must be unclaimed.
  /// Others are looked through: the step reads their inputs instead of their outputs, and their own
  /// steps are dropped if nothing else needs them. The step runs in the place of its last node.
  std::vector<NodeId> nodes;
  /// What the kernel is handed, in order. Constants may be listed, in either layout.
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  /// Null if output 0 is the very bytes of input 0, as after a Reshape.
  Bind bind;
  /// For reports, such as "conv_6x64_avx512vnni".
  std::string kernel_name;
  /// Output 0 is input 0 with some elements changed, and the kernel may be given the same memory
  /// for both.
  bool updates_input = false;

  /// For a channel Concat: the channel of output 0 where each input starts, or -1 for an input
  /// that is not a plain copy. The planner may have producers write there. The kernel skips an
  /// input whose address shows that it is in place; if all are, the step is dropped.
  std::vector<int64_t> input_channel_starts;
  /// Likewise for a channel Split: the channel of input 0 where each output starts.
  std::vector<int64_t> output_channel_starts;
};

/// Why a provider turned a node down, for `inspect`: a clause such as "its input is not quantized".
struct Declined {
  std::string reason;
};

using Offer = std::variant<Claim, Declined>;

/// What a provider may ask while it matches. An offered node's inputs and outputs have known types
/// and shapes, passed its `infer`, and are not empty unless they are constants or shape values that
/// stand for omitted inputs. The graph outlives the claims, and has no sizes: those are asked
/// through `guards`, so that the answers are remembered.
class ClaimContext : public PatternContext, public Target {
 public:
  virtual ShapeGuards& guards() const = 0;
  virtual size_t rank(ValueId value) const = 0;
  virtual bool is_empty(ValueId value) const = 0;
  /// Whether `ShapeTable::elements` will have the value; true for `ValueId::None`.
  virtual bool known_at_bind(ValueId value) const = 0;
  /// The layout that the value's producer chose; `Plain` if that is not decided yet.
  virtual Layout layout(ValueId value) const = 0;

  bool same_shape(ValueId a, ValueId b) const final { return guards().same_shape(a, b); }
  int64_t extent(ValueId value, size_t axis) const { return guards().extent(value, axis); }
  /// Whether it has one element.
  bool is_single(ValueId value) const { return !is_empty(value) && guards().has_at_most(value, 1); }
  template <typename Question>
  auto ask(Question question) const {
    return guards().ask(std::move(question));
  }
  /// Pins every size, so it is meant for weights.
  Shape fixed_shape(ValueId value) const {
    Shape shape;
    for (size_t axis = 0; axis < rank(value); ++axis) shape.push_back(extent(value, axis));
    return shape;
  }
};

/// A provider is a function. Each unclaimed node is offered to int8, then fp32, then reference.
Offer offer_to_int8(ClaimContext& context, NodeId node);
Offer offer_to_fp32(ClaimContext& context, NodeId node);
/// Takes any node, empty tensors included, so it returns the claim itself.
Claim claim_for_reference(ClaimContext& context, NodeId node);

}  // namespace octet
