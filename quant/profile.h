#pragma once

// A target profile: what a device quantizes, and how. docs/quantizing.md describes its JSON form.

#include <octet/tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace octet::quant {

/// The integers that stand for a tensor.
struct Scheme {
  DataType type = DataType::UInt8;  ///< Of 8 or 16 bits.
  bool symmetric = false;           ///< Real zero is in the middle of the type's range.
  bool per_channel = false;         ///< Weights only.

  /// A symmetric range leaves out the type's lowest integer.
  int32_t lowest() const;
  int32_t highest() const;
  bool operator==(const Scheme&) const = default;
};

/// When a node of some operator type reads quantized inputs. Its output is *wanted* if a quantized
/// node reads it, and an input is *at hand* if its producer can be quantized or a layer reads it.
enum class When {
  Always,    ///< The node is a layer.
  Between,   ///< Its inputs are at hand and its output is wanted.
  Wanted,    ///< As `Between`, or only quantized nodes read it: the quantizer moves up.
  Indirect,  ///< Its output is wanted, but by no layer with weights.
  Residual,  ///< It adds a shortcut to a convolution.
};

struct OperatorRule {
  When when = When::Between;
  /// The inputs that hold data; empty means all.
  std::vector<size_t> inputs = {};
  /// Its outputs are on the grid of its inputs.
  bool shares_scale = false;
  /// The profile's `fused` operators that follow it get no quantizer in between.
  bool fuses = false;
  /// It can take one operand straight from a layer, with no quantizer in between.
  bool residual = false;
};

struct Profile {
  std::string name;
  Scheme activations;
  Scheme weights = {DataType::Int8, true, true};
  bool integer_bias = true;
  /// Whether a quantized node may have a float output. If not, every output is wanted.
  bool float_outputs = true;
  /// Whether float nodes read the quantized form of a quantized node's output, where it has one.
  bool single_output = true;
  std::map<std::string, OperatorRule, std::less<>> operators;
  /// Elementwise operators. Any group of them with one variable input counts as one function.
  std::set<std::string, std::less<>> fused;
};

/// A built-in profile by name, or else the JSON file at that path.
Profile load_profile(const std::string& name_or_path);

Profile parse_profile(std::string_view json);

/// The profile, less the fusions and float outputs that QLinearConv and its kin cannot express.
Profile for_qoperator(Profile profile);

}  // namespace octet::quant
