#include "ops/params/einsum.h"

#include <algorithm>
#include <map>

#include "ops/common/checks.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// The label of each axis: its letter, or under the ellipsis -1 for the last axis, -2 for the one
// before, and so on. `hidden(letters)` says how many axes the ellipsis stands for.
template <typename Hidden>
Shape labels_of(std::string_view term, Hidden hidden) {
  const size_t dots = term.find("...");
  Shape labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t j = -hidden(std::ssize(term) - 3); j < 0; ++j) labels.push_back(j);
      i += 2;
    } else if (is_letter(term[i])) {
      labels.push_back(term[i]);
    } else {
      invalid("the equation's term '{}' is not letters and one ellipsis", term);
    }
  }
  return labels;
}

}  // namespace

Equation parse_equation(std::string_view text, std::span<const Shape> inputs) {
  std::string compact(text);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  std::string_view terms = std::string_view(compact).substr(0, arrow);
  if (std::count(terms.begin(), terms.end(), ',') + 1 != std::ssize(inputs)) {
    invalid("the equation '{}' is not one of {} input(s)", text, inputs.size());
  }

  struct Label {
    int64_t size = 1;
    int64_t uses = 0;
    int64_t index = -1;
  };
  std::map<int64_t, Label> labels;
  Equation equation;
  for (const Shape& shape : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Shape& axes = equation.indices.emplace_back(
        labels_of(term, [&](int64_t letters) { return std::ssize(shape) - letters; }));
    if (axes.size() != shape.size()) {
      invalid("the equation's term '{}' does not fit {}", term, to_string(shape));
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      Label& label = labels[axes[i]];
      label.size = broadcast_shapes({label.size}, {shape[i]})[0];
      ++label.uses;
    }
  }

  Shape output;
  if (arrow == std::string::npos) {
    for (const auto& [name, label] : labels) {
      if (name < 0 || label.uses == 1) output.push_back(name);
    }
  } else {
    const int64_t hidden = labels.empty() ? 0 : -labels.begin()->first;
    output = labels_of(compact.substr(arrow + 2), [&](int64_t) { return hidden; });
  }
  const auto number = [&](Label& label) {
    label.index = std::ssize(equation.sizes);
    equation.sizes.push_back(label.size);
  };
  for (const int64_t name : output) {
    if (!labels.contains(name) || labels[name].index >= 0) {
      invalid("the output of '{}' repeats a letter, or has one that no input has", text);
    }
    number(labels[name]);
  }
  equation.output_rank = output.size();
  for (auto& [name, label] : labels) {
    if (label.index < 0) number(label);
  }
  for (Shape& axes : equation.indices) {
    for (int64_t& axis : axes) axis = labels[axis].index;
  }
  return equation;
}

}  // namespace octet
