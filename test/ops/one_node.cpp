#include "test/ops/one_node.h"

#include <cmath>
#include <sstream>

#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet::test {
namespace {

DataType type_named(const std::string& name) {
  for (int32_t number = 1; number <= static_cast<int32_t>(DataType::Int4); ++number) {
    if (to_string(static_cast<DataType>(number)) == name) return static_cast<DataType>(number);
  }
  throw std::logic_error("unknown type " + name);
}

}  // namespace

Tensor parse_tensor(const std::string& text) {
  if (text.empty()) return {};
  const size_t colon = std::min(text.find(':'), text.size());
  std::istringstream head(text.substr(0, colon));
  std::string type;
  head >> type;
  Shape shape;
  for (int64_t dim = 0; head >> dim; head.ignore()) shape.push_back(dim);
  Tensor tensor(type_named(type), shape);

  std::istringstream body(text.substr(std::min(colon + 1, text.size())));
  std::vector<std::string> words;
  for (std::string word; body >> word;) words.push_back(word);
  if (words.size() > 1 && words.size() != tensor.size()) throw std::logic_error("bad " + text);
  for (int64_t i = 0; i < count_of(tensor) && !words.empty(); ++i) {
    const std::string& word = words[i % words.size()];
    if (contains(kFloats, tensor.type())) {
      store(tensor, i, std::stod(word));
    } else {
      store<uint64_t>(tensor, i, std::stoull(word));
    }
  }
  return tensor;
}

std::string format_tensor(const Tensor& tensor) {
  std::string text = to_string(tensor.type());
  text += tensor.shape().empty() ? ":" : " " + to_string(tensor.shape()) + ":";
  for (int64_t i = 0; i < count_of(tensor); ++i) {
    with_wide_type(tensor.type(), [&]<typename Wide>(Wide) {
      // Adding zero drops the sign of a zero.
      const Wide value = Reader<Wide>(tensor)[i] + 0;
      if constexpr (std::is_floating_point_v<Wide>) {
        text += std::isnan(value) ? " nan" : fmt::format(" {:.5g}", value);
      } else {
        text += fmt::format(" {}", value);
      }
    });
  }
  return text;
}

Node Call::node() const {
  Node node{op, {}, std::vector(outputs, ValueId{0}), attributes, kLatestOpset};
  for (const std::string& input : inputs) {
    node.inputs.push_back(input.empty() ? ValueId::None : ValueId{0});
  }
  if (const size_t dash = op.find('-'); dash != std::string::npos) {
    node.op_type = op.substr(0, dash);
    node.opset = std::stoi(op.substr(dash + 1));
  } else if (const size_t dot = op.rfind('.'); dot != std::string::npos) {
    node.domain = op.substr(0, dot);
    node.op_type = op.substr(dot + 1);
    node.opset = 1;
  }
  return node;
}

std::vector<Tensor> Call::tensors() const {
  std::vector<Tensor> result;
  result.reserve(inputs.size());
  for (const std::string& input : inputs) result.push_back(parse_tensor(input));
  return result;
}

std::string result_of(const Call& call) {
  std::string text;
  try {
    for (const Tensor& output : evaluate(call.node(), call.tensors())) {
      text += (text.empty() ? "" : "; ") + format_tensor(output);
    }
  } catch (const Error& error) {
    text = std::string("error: ") + error.what();
  }
  return text;
}

}  // namespace octet::test
