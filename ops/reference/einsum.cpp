#include "ops/params/einsum.h"

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

void infer_einsum(const InferContext& c) {
  const DataType type = typed_input(c, 0, kNumbers).type;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < c.inputs.size(); ++i) {
    shapes.push_back(typed_input(c, i, only(type)).shape);
  }
  const Equation equation = parse_equation(c.node.attributes.text("equation"), shapes);
  equation.sizes.elements();  // Throws on overflow.
  c.set_output(0, type, sub_shape(equation.sizes, 0, equation.output_rank));
}

// Integers are summed as uint64_t, which wraps.
template <typename Wide>
void contract(const OpCall& call, const Equation& equation) {
  std::vector<Shape> strides;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Shape& shape = call.inputs[i].shape();
    const Shape dense = dense_strides(shape);
    strides.push_back(filled_shape(equation.sizes.size(), 0));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) strides[i][equation.indices[i][axis]] += dense[axis];
    }
  }
  const int64_t terms = sub_shape(equation.sizes, equation.output_rank).elements();
  Shape index = filled_shape(equation.sizes.size(), 0);
  for (int64_t o = 0; o < count_of(call.outputs[0]); ++o) {
    Wide sum = 0;
    for (int64_t t = 0; t < terms; ++t, next_index(index, equation.sizes)) {
      Wide product = 1;
      for (size_t i = 0; i < strides.size(); ++i) {
        int64_t offset = 0;
        for (size_t j = 0; j < index.size(); ++j) offset += index[j] * strides[i][j];
        product *= Reader<Wide>(call.inputs[i])[offset];
      }
      sum += product;
    }
    store(call.outputs[0], o, sum);
  }
}

void run_einsum(const OpCall& call) {
  std::vector<Shape> shapes;
  for (const Tensor& input : call.inputs) shapes.push_back(input.shape());
  const Equation equation = parse_equation(call.node.attributes.text("equation"), shapes);
  if (contains(kFloats, call.inputs[0].type())) {
    contract<double>(call, equation);
  } else {
    contract<uint64_t>(call, equation);
  }
}

constexpr OpDef kOps[] = {{"Einsum", 12, infer_einsum, run_einsum, kVariadic, Trait::KeepsType}};

}  // namespace

std::span<const OpDef> einsum_ops() { return kOps; }

}  // namespace octet
