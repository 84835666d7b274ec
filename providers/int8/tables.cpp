#include "providers/int8/tables.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "ops/op.h"

namespace octet::int8 {
namespace {

constexpr int64_t kEntries = 256;
/// Bounds the planning time of a long chain, each of whose nodes may be offered in turn.
constexpr size_t kMostNodes = 48;

Tensor every_byte(DataType type) {
  Tensor bytes(type, {kEntries});
  std::iota(static_cast<uint8_t*>(bytes.data()), static_cast<uint8_t*>(bytes.data()) + kEntries, 0);
  return bytes;
}

Tensor every_real(const Source& source) {
  Tensor reals(DataType::Float32, {kEntries});
  for (int byte = 0; byte < kEntries; ++byte) {
    const int level = source.is_signed ? byte ^ 128 : byte;
    reals.values<float>()[byte] = static_cast<float>(level - source.zero_point) * source.scale;
  }
  return reals;
}

/// Follows values forward in graph order, knowing each for all 256 bytes.
class Region {
 public:
  Region(PatternContext& context, ValueId start, Tensor samples)
      : context_(context), start_(start) {
    known_[start] = std::move(samples);
  }

  void visit(NodeId id) { pending_.insert(id); }
  /// False if the value must be written: it is seen from outside, or has too many readers.
  bool enclose(ValueId value) {
    const std::span<const NodeId> readers = context_.uses().consumers(value);
    if (readers.size() > kMostNodes) return false;
    for (const NodeId id : readers) visit(id);
    return !context_.uses().exposed(value);
  }

  /// Moves the cursor to the last Q whose output is all that leaves the region.
  bool grow(Cursor& cursor, Table& table) {
    std::vector<NodeId> nodes;
    size_t closed = 0;
    ValueId end = ValueId::None;
    while (!pending_.empty() && nodes.size() < kMostNodes) {
      const NodeId id = *pending_.begin();
      pending_.erase(pending_.begin());
      if (!compute(id)) break;
      nodes.push_back(id);
      const ValueId output = context_.graph()[id].output();
      const DataType type = context_.type(output);
      if (pending_.empty() && (type == DataType::UInt8 || type == DataType::Int8)) {
        closed = nodes.size();
        end = output;
      }
      if (!enclose(output)) break;
    }
    if (closed == 0) return false;
    cursor.value = end;
    cursor.nodes.insert(cursor.nodes.end(), nodes.begin(), nodes.begin() + closed);
    table.reset();
    const void* entries = known_[end].data();
    if (std::memcmp(entries, every_byte(DataType::UInt8).data(), kEntries) != 0) {
      std::memcpy(table.emplace().entries, entries, kEntries);
    }
    return true;
  }

 private:
  bool compute(NodeId id) {
    const Node& node = context_.graph()[id];
    if (!may_join_table(node) || !context_.available(id) || node.output() == ValueId::None ||
        !context_.same_shape(node.output(), start_)) {
      return false;
    }
    const bool converts = node.is("QuantizeLinear") || node.is("DequantizeLinear");
    if (converts ? !scaling_of(context_, node)
                 : context_.type(node.output()) != DataType::Float32 && !node.is("IsNaN")) {
      return false;
    }
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      const bool bound = node.is("Clip") && !inputs.empty();
      if (input == ValueId::None) {
        inputs.emplace_back();
      } else if (known_.contains(input) && !bound) {
        inputs.push_back(known_[input]);
      } else if (const Tensor* number = context_.single_constant(input)) {
        inputs.push_back(number->reshaped({}));
      } else {
        return false;
      }
    }
    if (node.is("PRelu") && inputs[0].size() != kEntries) return false;
    Node plain = node;
    plain.attributes.erase("block_size");
    known_[node.output()] = evaluate(plain, inputs)[0];
    return true;
  }

  PatternContext& context_;
  ValueId start_;
  std::map<ValueId, Tensor> known_;
  std::set<NodeId> pending_;
};

}  // namespace

bool may_join_table(const Node& node) {
  return has_trait(node, Trait::Elementwise) ||
         is_any(node, {"QuantizeLinear", "DequantizeLinear"});
}

Table match_table(Cursor& cursor) {
  Table table;
  Region region(cursor.context, cursor.value, every_byte(cursor.context.type(cursor.value)));
  if (region.enclose(cursor.value)) region.grow(cursor, table);
  return table;
}

bool match_table_after_move(Cursor& cursor, const Source& source, Table& table) {
  Region region(cursor.context, cursor.value, every_real(source));
  return region.enclose(cursor.value) && region.grow(cursor, table);
}

std::optional<Cursor> match_table_from(PatternContext& context, NodeId node, const Source& source,
                                       Table& table) {
  const ValueId real = context.graph()[source.node].output();
  // GELU reads its input twice before the two branches join, so try with every reader first.
  for (const bool every_reader : {true, false}) {
    Cursor cursor{context, real, {}};
    Region region(context, real, every_real(source));
    region.visit(node);
    if (every_reader) region.enclose(real);
    if (region.grow(cursor, table) && cursor.nodes.front() == node) {
      cursor.nodes.push_back(source.node);
      return cursor;
    }
  }
  return std::nullopt;
}

const ByteTable& sign_flip_table() {
  static const ByteTable kFlip = [] {
    ByteTable table;
    for (int byte = 0; byte < kEntries; ++byte) table.entries[byte] = byte ^ 128;
    return table;
  }();
  return kFlip;
}

}  // namespace octet::int8
