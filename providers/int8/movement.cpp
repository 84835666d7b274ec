// Other operators that only move elements. They take bytes as they take floats.

#include "providers/common/reference_kernel.h"
#include "providers/int8/offers.h"
#include "providers/int8/tables.h"
#include "providers/movement/alias.h"
#include "providers/movement/copies.h"
#include "runtime/aligned.h"
#include "runtime/tensor_values.h"

namespace octet::int8 {
namespace {

/// The step `inner`, with tables on the inputs and outputs that change their scale.
class Rescaled final : public Kernel {
 public:
  struct Stage {
    size_t operand;
    ValueId value;
    ByteTable table;
    int64_t bytes = 0;
  };

  /// The stages are on the `inputs` inputs if `before`, and otherwise on the outputs.
  Rescaled(const Kernels& kernels, const ShapeTable& shapes, std::unique_ptr<Kernel> inner,
           size_t inputs, std::vector<Stage> stages, bool before)
      : kernels_(kernels),
        inner_(std::move(inner)),
        buffers_offset_(static_cast<size_t>(round_up(inner_->needs.shared_scratch, kAlignment))) {
    for (Stage& stage : stages) stage.bytes = shapes[stage.value].elements();
    (before ? before_ : after_) = std::move(stages);
    needs.shared_scratch = buffers_offset_ + inputs * sizeof(Buffer);
    for (const Stage& stage : before_) needs.shared_scratch += stage.bytes;
  }

  void run(const KernelArgs& args) const override {
    auto* inputs = reinterpret_cast<Buffer*>(args.shared_scratch + buffers_offset_);
    auto* copy =
        reinterpret_cast<uint8_t*>(std::copy(args.inputs.begin(), args.inputs.end(), inputs));
    for (const Stage& stage : before_) {
      map(stage, inputs[stage.operand].as<uint8_t>(), copy);
      inputs[stage.operand].data = copy;
      copy += stage.bytes;
    }
    KernelArgs moved = args;
    moved.inputs = {inputs, args.inputs.size()};
    inner_->run(moved);
    for (const Stage& stage : after_) {
      auto* bytes = args.outputs[stage.operand].as<uint8_t>();
      map(stage, bytes, bytes);
    }
  }

 private:
  void map(const Stage& stage, const uint8_t* from, uint8_t* to) const {
    kernels_.map({1, stage.bytes}, {from, 0}, {to, 0}, &stage.table);
  }

  const Kernels& kernels_;
  std::unique_ptr<const Kernel> inner_;
  size_t buffers_offset_;
  std::vector<Stage> before_;
  std::vector<Stage> after_;
};

Claim claim_view(const ClaimContext& context, const Cursor& cursor, Claim alias,
                 const Table& table) {
  if (!table) {
    alias.nodes = cursor.nodes;
    return alias;
  }

  Claim claim = claim_table(context, cursor, alias.inputs[0].value, std::nullopt, table);
  claim.inputs = alias.inputs;
  claim.outputs = alias.outputs;
  return claim;
}

/// Makes a constant Pad fill with the zero point; false if it fills with anything but 0.
bool pad_with_zero_point(ClaimContext& context, const Node& pad, const Source& source,
                         std::vector<ValueId>& inputs) {
  if (pad.opset < 11) return false;
  if (inputs.size() < 3) inputs.resize(3, ValueId::None);
  const Tensor* fill = context.constant(inputs[2]);
  const bool zero = inputs[2] == ValueId::None || (fill && number_at(*fill) == 0);
  inputs[2] = context.graph()[source.node].input(2);
  return zero || pad.attributes.text("mode", "constant") != "constant";
}

}  // namespace

Offer offer_movement(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const bool joins = node.is("Concat");
  std::vector<ValueId> inputs = node.inputs;
  std::vector<ValueId> outputs = node.outputs;
  std::vector<Rescaled::Stage> stages;
  std::optional<Cursor> cursor;
  for (size_t i = 0; i < (joins ? inputs.size() : 1); ++i) {
    const std::optional<Source> source = unsigned_source(context, node.input(i));
    if (!source) return not_quantized(context, node.input(i));
    inputs[i] = source->bytes;
    if (node.is("Pad") && !pad_with_zero_point(context, node, *source, inputs)) {
      return Declined{"it pads with a value other than 0"};
    }
    cursor.emplace(Cursor{context, ValueId::None, {id, source->node}});
    for (size_t j = 0; j < outputs.size(); ++j) {
      Table table;
      cursor->value = node.outputs[j];
      if (cursor->value == ValueId::None || !match_table_after_move(*cursor, *source, table)) {
        return kOutputNotQuantized;
      }
      outputs[j] = cursor->value;
      if (auto alias = claim_alias(context, id, inputs[0], outputs[0])) {
        return claim_view(context, *cursor, std::move(*alias), table);
      }

      if (table) stages.push_back({joins ? i : j, joins ? inputs[i] : outputs[j], *table});
    }
  }

  Node on_bytes = node;
  on_bytes.inputs = inputs;
  on_bytes.outputs = outputs;
  Offer copy = offer_copy(context, on_bytes, portable_mover(1));
  Claim claim = std::holds_alternative<Claim>(copy)
                    ? std::move(std::get<Claim>(copy))
                    : claim_reference_kernel(context, on_bytes, DataType::UInt8);
  claim.nodes = cursor->nodes;
  claim.kernel_name = "move_bytes";
  if (!stages.empty()) {
    // The tables go over whole operands, which must have no gaps.
    for (Operand& operand : claim.inputs) operand.strided = false;
    for (Operand& operand : claim.outputs) operand.strided = false;
    claim.input_channel_starts.clear();
    claim.output_channel_starts.clear();
    claim.bind = [inner = std::move(claim.bind), count = claim.inputs.size(), stages, joins](
                     const ShapeTable& shapes, Target& target) {
      return std::make_unique<Rescaled>(kernels_for(target.isa()), shapes, inner(shapes, target),
                                        count, stages, joins);
    };
  }
  return claim;
}

}  // namespace octet::int8
