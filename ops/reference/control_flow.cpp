// If, Loop and Scan. Their outputs' shapes are known only once the bodies have run.
// The `SubgraphRunner` limits the number of iterations.

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

void require_signature(const Node& node, std::string_view name, size_t inputs, size_t outputs) {
  const Graph& body = node.attributes.graph(name);
  if (body.inputs.size() != inputs + node.captures || body.outputs.size() < outputs) {
    invalid("its {} has {} input(s) and {} output(s), but must have {} and {}", name,
            body.inputs.size() - node.captures, body.outputs.size(), inputs, outputs);
  }
}

void require_single(const TensorInfo& info, DataType type, std::string_view what) {
  if (info.type != type || info.shape.elements() != 1) {
    invalid("{} must be one {}, not {} {}", what, to_string(type), to_string(info.type),
            to_string(info.shape));
  }
}

bool truth_of(const Tensor& condition) {
  require_single({condition.type(), condition.shape()}, DataType::Bool, "the condition");
  return number_at(condition) != 0;
}

void deliver(const OpCall& call, std::span<const Tensor> results) {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (call.has_output(i)) call.outputs[i] = results[i];
  }
}

// Entry `index` along `axis`, without that axis.
Tensor take(const Tensor& tensor, size_t axis, int64_t index) {
  const Shape& from = tensor.shape();
  Tensor slice(tensor.type(), joined(sub_shape(from, 0, axis), sub_shape(from, axis + 1)));
  const int64_t run = sub_shape(from, axis + 1).elements();
  for (int64_t done = 0; done < count_of(slice); done += run) {
    copy_elements(tensor, done * from[axis] + index * run, slice, done, run);
  }
  return slice;
}

// Collects what each iteration gives for one output.
class Stack {
 public:
  /// `declared` gives the type and shape if there turn out to be no iterations.
  explicit Stack(const Value& declared) : name_(declared.name), type_(declared.type) {
    for (const int64_t dim : declared.shape.value_or(Shape())) {
      shape_.push_back(std::max<int64_t>(dim, 0));
    }
  }

  void push(const Tensor& slice) {
    if (slices_.empty()) {
      type_ = slice.type();
      shape_ = slice.shape();
    } else if (slice.type() != type_ || slice.shape() != shape_) {
      invalid("'{}' changes between iterations from {} {} to {} {}", name_, to_string(type_),
              to_string(shape_), to_string(slice.type()), to_string(slice.shape()));
    }
    slices_.push_back(slice);
  }

  /// The slices along a new axis.
  Tensor join(int64_t new_axis = 0, bool reversed = false) const {
    const size_t axis = checked_axis(new_axis, shape_.size() + 1);
    const auto count = static_cast<int64_t>(slices_.size());
    Shape shape = shape_;
    shape.push_back(count);
    std::rotate(shape.begin() + axis, shape.end() - 1, shape.end());
    Tensor result(type_ == DataType::Undefined ? DataType::Float32 : type_, shape);
    if (result.size() == 0) return result;
    const AxisSplit split(shape, axis);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = reversed ? count - 1 - i : i;
      for (int64_t o = 0; o < split.outer; ++o) {
        copy_elements(slices_[i], o * split.inner, result, (o * count + position) * split.inner,
                      split.inner);
      }
    }
    return result;
  }

 private:
  std::string name_;
  DataType type_;
  Shape shape_;
  std::vector<Tensor> slices_;
};

// One stack for each of the body's outputs from `first` on.
std::vector<Stack> make_stacks(const Graph& body, size_t first) {
  std::vector<Stack> stacks;
  for (size_t i = first; i < body.outputs.size(); ++i) stacks.emplace_back(body[body.outputs[i]]);
  return stacks;
}

void push_all(std::vector<Stack>& stacks, std::span<const Tensor> results) {
  for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push(results.last(stacks.size())[i]);
}

void infer_if(const InferContext& c) {
  require_single(c.input(0), DataType::Bool, "the condition");
  require_signature(c.node, "then_branch", 0, c.outputs.size());
  require_signature(c.node, "else_branch", 0, c.outputs.size());
}

void run_if(const OpCall& call) {
  const Graph& branch =
      call.node.attributes.graph(truth_of(call.inputs[0]) ? "then_branch" : "else_branch");
  deliver(call, call.subgraphs->run(branch, call.inputs.last(call.node.captures)));
}

size_t own_inputs(const Node& node) { return node.inputs.size() - node.captures; }

size_t carried_by_loop(const Node& node) { return std::max<size_t>(own_inputs(node), 2) - 2; }

void infer_loop(const InferContext& c) {
  const size_t own = own_inputs(c.node);
  const size_t carried = carried_by_loop(c.node);
  if (own > 0 && c.has_input(0)) require_single(c.input(0), DataType::Int64, "the trip count");
  if (own > 1 && c.has_input(1)) require_single(c.input(1), DataType::Bool, "the condition");
  for (size_t i = 2; i < own; ++i) c.input(i);
  require_signature(c.node, "body", 2 + carried, 1 + std::max(carried, c.outputs.size()));
}

void run_loop(const OpCall& call) {
  const Graph& body = call.node.attributes.graph("body");
  const size_t own = own_inputs(call.node);
  const size_t carried = carried_by_loop(call.node);
  const int64_t trips =
      own > 0 && call.has_input(0) ? call.inputs[0].values<int64_t>()[0] : INT64_MAX;

  const auto shaped_as_input = [&](const Tensor& value, size_t input) {
    return value.reshaped(filled_shape(body[body.inputs[input]].shape.value_or(Shape()).size(), 1));
  };
  std::vector<Tensor> arguments = {{}, shaped_as_input(make_scalar(true), 1)};
  const auto rest = call.inputs.last(carried + call.node.captures);
  arguments.insert(arguments.end(), rest.begin(), rest.end());
  std::vector<Stack> stacks = make_stacks(body, 1 + carried);
  bool going = own < 2 || !call.has_input(1) || truth_of(call.inputs[1]);
  for (int64_t i = 0; going && i < trips; ++i) {
    arguments[0] = shaped_as_input(make_scalar(i), 0);
    const std::vector<Tensor> results = call.subgraphs->run(body, arguments);
    going = truth_of(results[0]);
    std::copy_n(results.data() + 1, carried, arguments.data() + 2);
    push_all(stacks, results);
  }
  std::vector<Tensor> outputs(arguments.data() + 2, arguments.data() + 2 + carried);
  for (const Stack& stack : stacks) outputs.push_back(stack.join());
  deliver(call, outputs);
}

// Opset 8 puts the sequence lengths first, and a batch axis on everything else.
size_t first_scan_operand(const Node& node) { return node.opset < 9 ? 1 : 0; }

int64_t entry_or_zero(const Node& node, std::string_view list, size_t i) {
  const auto entries = node.attributes.integers(list);
  return i < entries.size() ? entries[i] : 0;
}

void infer_scan(const InferContext& c) {
  const size_t first = first_scan_operand(c.node);
  const size_t own = own_inputs(c.node);
  const int64_t scanned = c.node.attributes.integer("num_scan_inputs");
  if (scanned < 1 || first + static_cast<size_t>(scanned) > own) {
    invalid("num_scan_inputs is {}, but it has {} input(s)", scanned, own);
  }
  const size_t states = own - first - scanned;
  require_signature(c.node, "body", own - first, std::max(states, c.outputs.size()));
  const auto length = [&](size_t i) {
    const Shape& shape = c.input(first + states + i).shape;
    const int64_t axis = first ? 1 : entry_or_zero(c.node, "scan_input_axes", i);
    return shape[checked_axis(axis, shape.size())];
  };
  for (int64_t i = 0; i < scanned; ++i) {
    if (length(i) != length(0)) {
      invalid("its scanned inputs have the lengths {} and {}", length(0), length(i));
    }
  }
  const int64_t batch = c.input(own - 1).shape[0];
  for (size_t i = first; i < own; ++i) {
    const Shape& shape = c.input(i).shape;
    if (first && (shape.empty() || shape[0] != batch)) {
      invalid("input {} is {}, but the batch size is {}", i, to_string(shape), batch);
    }
  }
  if (first && c.input(own - 1).shape.elements() == 0) invalid("its last input is empty");
  if (first && c.has_input(0)) shaped_input(c, 0, only(DataType::Int64), {batch});
}

// Scans one sequence: `operands` are the states and the scanned inputs. With a `length`, the steps
// after it give zeros.
std::vector<Tensor> scan_sequence(const OpCall& call, std::span<const Tensor> operands,
                                  std::optional<int64_t> length) {
  const Node& node = call.node;
  const Graph& body = node.attributes.graph("body");
  const auto scanned = operands.last(node.attributes.integer("num_scan_inputs"));
  const size_t states = operands.size() - scanned.size();
  const auto axis_of = [&](size_t i) {
    return checked_axis(node.opset < 9 ? 0 : entry_or_zero(node, "scan_input_axes", i),
                        scanned[i].shape().size());
  };
  const int64_t padded = scanned[0].shape()[axis_of(0)];
  const int64_t steps = length.value_or(padded);
  if (length && (steps < 1 || steps > padded)) {
    fail(ErrorCode::InvalidArgument, "a sequence length is {}, not from 1 to {}", steps, padded);
  }

  std::vector<Tensor> arguments(operands.begin(), operands.end());
  const auto captures = call.inputs.last(node.captures);
  arguments.insert(arguments.end(), captures.begin(), captures.end());
  std::vector<Stack> stacks = make_stacks(body, states);
  std::vector<Tensor> results;
  for (int64_t step = 0; step < steps; ++step) {
    for (size_t i = 0; i < scanned.size(); ++i) {
      const bool backwards =
          entry_or_zero(node, node.opset < 9 ? "directions" : "scan_input_directions", i) != 0;
      arguments[states + i] = take(scanned[i], axis_of(i), backwards ? steps - 1 - step : step);
    }
    results = call.subgraphs->run(body, arguments);
    std::copy_n(results.begin(), states, arguments.begin());
    push_all(stacks, results);
  }
  for (int64_t step = steps; step < padded; ++step) {
    for (Tensor& result : results) result = Tensor(result.type(), result.shape());
    push_all(stacks, results);
  }
  arguments.resize(states);
  for (size_t i = 0; i < stacks.size(); ++i) {
    arguments.push_back(stacks[i].join(entry_or_zero(node, "scan_output_axes", i),
                                       entry_or_zero(node, "scan_output_directions", i) != 0));
  }
  return arguments;
}

void run_scan(const OpCall& call) {
  deliver(call, scan_sequence(call, call.inputs.first(own_inputs(call.node)), std::nullopt));
}

void run_batched_scan(const OpCall& call) {
  const auto batched = call.inputs.first(own_inputs(call.node)).subspan(1);
  const int64_t batch = batched[0].shape()[0];
  std::vector<Stack> stacks = make_stacks(call.node.attributes.graph("body"), 0);
  for (int64_t item = 0; item < batch; ++item) {
    std::vector<Tensor> operands;
    for (const Tensor& input : batched) operands.push_back(take(input, 0, item));
    std::optional<int64_t> length;
    if (call.has_input(0)) length = call.inputs[0].values<int64_t>()[item];
    push_all(stacks, scan_sequence(call, operands, length));
  }
  std::vector<Tensor> outputs;
  outputs.reserve(stacks.size());
  for (const Stack& stack : stacks) outputs.push_back(stack.join());
  deliver(call, outputs);
}

constexpr OpDef kOps[] = {
    {"If", 1, infer_if, run_if, 1},
    {"Loop", 1, infer_loop, run_loop, kVariadic},
    {"Scan", 8, infer_scan, run_batched_scan, kVariadic},
    {"Scan", 9, infer_scan, run_scan, kVariadic},
};

}  // namespace

std::span<const OpDef> control_flow_ops() { return kOps; }

}  // namespace octet
