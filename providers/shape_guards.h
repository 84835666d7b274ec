#pragma once

#include <functional>
#include <vector>

#include "ops/passes/shape_table.h"

namespace octet {

/// The questions that matching has asked about shapes, with their answers. While the answers hold,
/// matching again would give the same claims. Types, ranks and emptiness are always among them.
class ShapeGuards {
 public:
  /// The table must outlive it. Questions are answered for the inputs that it has at the time.
  explicit ShapeGuards(const ShapeTable& shapes) : shapes_(shapes), outline_(shapes.outline()) {}

  bool same_shape(ValueId a, ValueId b) {
    return a == b || check({Kind::SameShape, a, index_of(b)}) != 0;
  }
  bool is_one(ValueId value, size_t axis) { return check({Kind::IsOne, value, axis}) != 0; }
  bool has_at_most(ValueId value, size_t elements) {
    return check({Kind::AtMost, value, elements}) != 0;
  }
  /// Pins the size, so it is meant for channels and the like.
  int64_t extent(ValueId value, size_t axis) { return check({Kind::Extent, value, axis}); }

  /// Any other question: a function of the `ShapeTable`, whose answers can be compared. It is kept,
  /// and asked again only when all the questions before it have their old answers.
  template <typename Question>
  auto ask(Question question) {
    auto answer = question(shapes_);
    checks_.push_back({Kind::Other, ValueId::None, others_.size(), 1});
    others_.emplace_back(
        [question, answer](const ShapeTable& now) { return question(now) == answer; });
    return answer;
  }

  /// Whether the table's present inputs give the same answers.
  bool hold() const;

 private:
  enum class Kind { SameShape, IsOne, AtMost, Extent, Other };

  struct Check {
    Kind kind;
    ValueId value;
    size_t argument;
    int64_t answer = 0;
  };

  int64_t check(Check question);
  int64_t answer(const Check& question) const;

  const ShapeTable& shapes_;
  std::vector<uint16_t> outline_;
  std::vector<Check> checks_;
  std::vector<std::function<bool(const ShapeTable&)>> others_;
};

}  // namespace octet
