#include "ops/passes/unroll_sequences.h"

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/params/sequence.h"

namespace octet {
namespace {

// Each insertion lists all the items again.
constexpr size_t kMostItems = 1024;

using Items = std::vector<ValueId>;

ValueId add_integers(Editor& editor, const Node& node, const Shape& shape,
                     const std::vector<int64_t>& values) {
  return editor.add_constant(node.output(), "constant", make_tensor(shape, values));
}

std::optional<Items> listed_items(const Editor& editor, ValueId sequence) {
  const Node* maker = editor.producer(sequence);
  if (!maker || !is_any(*maker, {"SequenceConstruct", "SequenceEmpty"}) ||
      maker->inputs.size() > kMostItems || std::ranges::count(maker->inputs, ValueId::None) > 0) {
    return std::nullopt;
  }
  return maker->inputs;
}

// Absent if it is not a constant or is out of range, which a run reports.
std::optional<int64_t> fixed_position(const Editor& editor, ValueId value, int64_t count,
                                      int64_t last) {
  int64_t position = last;
  if (value != ValueId::None) {
    const Tensor given = editor.constant(value);
    if (!contains(kIndices, given.type()) || given.size() != 1) return std::nullopt;
    position = Integers(given)[0];
  }
  if (position < -count || position > last) return std::nullopt;
  return position < 0 ? position + count : position;
}

void join_items(Editor& editor, const Node& node, Items items) {
  const int64_t axis = node.attributes.integer("axis");
  if (node.attributes.integer("new_axis", 0) != 0) {
    const ValueId axes = add_integers(editor, node, {1}, {axis});
    for (ValueId& item : items) item = editor.add("Unsqueeze", {item, axes});
  }
  editor.add_into("Concat", std::move(items), node.outputs, {{"axis", axis}});
}

void use_listed_items(Editor& editor, const Node& node, Items items) {
  const int64_t count = std::ssize(items);
  if (node.is("SequenceLength")) return editor.set_constant(node.output(), make_scalar(count));
  if (node.is("SequenceInsert")) {
    const auto position = fixed_position(editor, node.input(2), count, count);
    if (!position) return;
    items.insert(items.begin() + *position, node.input(1));
    editor.add_into("SequenceConstruct", std::move(items), node.outputs);
    return;
  }
  if (items.empty()) return;
  if (node.is("ConcatFromSequence")) return join_items(editor, node, std::move(items));
  const auto position = fixed_position(editor, node.input(1), count, count - 1);
  if (position && node.is("SequenceAt")) {
    editor.add_into("Identity", {items[*position]}, node.outputs);
  } else if (position && count > 1) {
    items.erase(items.begin() + *position);
    editor.add_into("SequenceConstruct", std::move(items), node.outputs);
  }
}

// A list of sizes says how many parts there are, if it is a constant or is joined from scalars.
void list_parts(Editor& editor, const Node& node) {
  const Tensor sizes = editor.constant(node.input(1));
  size_t count = sizes.shape().size() == 1 ? sizes.size() : 0;
  if (const Node* joined = editor.producer(node.input(1), "Concat")) {
    const auto is_single = [&](ValueId part) {
      return editor.constant(part).size() == 1 || editor.producer(part, "Unsqueeze");
    };
    if (std::ranges::all_of(joined->inputs, is_single)) count = joined->inputs.size();
  }
  if (count == 0 || count > kMostItems) return;
  Items parts(count);
  for (ValueId& part : parts) part = editor.add_value(node.output(), "part");
  const ValueId wide =
      editor.add("Cast", {node.input(1)}, {{"to", static_cast<int64_t>(DataType::Int64)}});
  editor.add_into("Split", {node.input(0), wide}, parts,
                  {{"axis", node.attributes.integer("axis", 0)}});
  editor.add_into("SequenceConstruct", parts, node.outputs);
}

// One of equal parts is a slice, however many there are. Gather checks the position.
void slice_part(Editor& editor, const Node& at, const Node& split) {
  const Tensor size = editor.constant(split.input(1));
  const bool given = split.input(1) != ValueId::None;
  if (given && (!contains(kIndices, size.type()) || !size.shape().empty())) return;
  const int64_t step = given ? Integers(size)[0] : 1;
  if (step < 1 || step > INT32_MAX) return;
  const auto scalar = [&](int64_t value) { return add_integers(editor, at, {}, {value}); };
  const auto list = [&](int64_t value) { return add_integers(editor, at, {1}, {value}); };
  const ValueId x = split.input(0);
  const int64_t axis = split.attributes.integer("axis", 0);
  if (drops_split_axis(split, given ? &size : nullptr)) {
    const ValueId position =
        editor.add("Reshape", {at.input(1), add_integers(editor, at, {0}, {})});
    editor.add_into("Gather", {x, position}, at.outputs, {{"axis", axis}});
    return;
  }
  const ValueId length = editor.add("Gather", {editor.add("Shape", {x}), scalar(axis)});
  const ValueId starts = editor.add("Range", {scalar(0), length, scalar(step)});
  const ValueId start =
      editor.add("Gather", {starts, editor.add("Reshape", {at.input(1), list(1)})});
  editor.add_into("Slice", {x, start, editor.add("Add", {start, list(step)}), list(axis)},
                  at.outputs);
}

}  // namespace

void unroll_sequence(Editor& editor, Node& node) {
  if (node.input(0) == ValueId::None || node.outputs.size() != 1) return;
  if (node.is("SplitToSequence")) return list_parts(editor, node);
  const bool takes_second = is_any(node, {"SequenceAt", "SequenceInsert"});
  if (takes_second ? node.input(1) == ValueId::None
                   : !is_any(node, {"ConcatFromSequence", "SequenceErase", "SequenceLength"})) {
    return;
  }
  if (std::optional<Items> items = listed_items(editor, node.input(0))) {
    return use_listed_items(editor, node, std::move(*items));
  }
  const Node* split = editor.producer(node.input(0), "SplitToSequence");
  if (split && split->input(0) != ValueId::None && node.is("SequenceAt")) {
    slice_part(editor, node, *split);
  }
}

}  // namespace octet
