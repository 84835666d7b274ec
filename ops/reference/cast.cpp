// Changes of element type.

#include <cstring>

#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet {
namespace {

void infer_cast(const InferContext& context) {
  context.set_output(0, type_attribute(context.node, "to"), context.input(0).shape);
}

void infer_cast_like(const InferContext& context) {
  context.set_output(0, context.input(1).type, context.input(0).shape);
}

void run_cast(const OpCall& call) { convert_elements(call.inputs[0], call.outputs[0]); }

void infer_bit_cast(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  const DataType type = type_attribute(context.node, "to");
  if (element_size(type) != element_size(x.type) ||
      contains(kNibbles, type) != contains(kNibbles, x.type)) {
    invalid("{} and {} differ in width", to_string(x.type), to_string(type));
  }
  context.set_output(0, type, x.shape);
}

void run_bit_cast(const OpCall& call) {
  Tensor& y = call.outputs[0];
  // These two keep a canonical byte for each value, which Cast restores.
  if (contains(kNibbles | kBool, y.type())) return run_cast(call);
  std::memcpy(y.data(), call.inputs[0].data(), y.size_bytes());
}

constexpr OpDef kCastOps[] = {
    {"BitCast", 26, infer_bit_cast, run_bit_cast, 1, Trait::Elementwise},
    {"Cast", 6, infer_cast, run_cast, 1, Trait::Elementwise},
    {"CastLike", 15, infer_cast_like, run_cast, 2},
};

}  // namespace

std::span<const OpDef> cast_ops() { return kCastOps; }

}  // namespace octet
