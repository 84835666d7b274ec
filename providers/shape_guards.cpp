#include "providers/shape_guards.h"

#include <algorithm>

namespace octet {

int64_t ShapeGuards::answer(const Check& question) const {
  const Shape& shape = shapes_[question.value];
  switch (question.kind) {
    case Kind::SameShape: return shape == shapes_[static_cast<ValueId>(question.argument)];
    case Kind::IsOne: return shape[question.argument] == 1;
    case Kind::AtMost: return static_cast<size_t>(shape.elements()) <= question.argument;
    case Kind::Extent: return shape[question.argument];
    case Kind::Other: break;
  }
  return others_[question.argument](shapes_);
}

int64_t ShapeGuards::check(Check question) {
  question.answer = answer(question);
  const bool constant = shapes_.elements(question.value) && !shapes_.share(question.value);
  // Several offers of one node ask the same things.
  constexpr size_t kRecent = 8;
  const auto recent = std::span(checks_).last(std::min(checks_.size(), kRecent));
  const auto is_same = [&](const Check& other) {
    return other.kind == question.kind && other.value == question.value &&
           other.argument == question.argument;
  };
  if ((!constant || question.kind == Kind::SameShape) && std::ranges::none_of(recent, is_same)) {
    checks_.push_back(question);
  }
  return question.answer;
}

bool ShapeGuards::hold() const {
  return outline_ == shapes_.outline() &&
         std::ranges::all_of(checks_, [&](const Check& c) { return answer(c) == c.answer; });
}

}  // namespace octet
