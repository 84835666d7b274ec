#include "quant/driver/made_up.h"

#include <algorithm>
#include <random>

#include "ops/common/elements.h"
#include "quant/measure/origin.h"
#include "runtime/fail.h"
#include "runtime/memory_budget.h"

namespace octet::quant {
namespace {

/// What dynamic dimensions are set to.
struct Sizes {
  int64_t length;
  int64_t side;  ///< Of an image.
  int64_t past;  ///< Of a decoder's cache.
};

/// Text; then windows of sound; then a decoder that takes one token at a time.
constexpr Sizes kSizes[] = {{32, 224, 0},   {8, 256, 0},     {512, 64, 0}, {256, 512, 0},
                            {16000, 32, 0}, {3000, 1024, 0}, {1, 1, 0},    {1, 1, 1}};

bool mentions(std::string name, std::string_view word) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name.find(word) != std::string::npos;
}

class Inventor {
 public:
  Inventor(const Graph& graph, const std::vector<int64_t>& rows, Sizes sizes)
      : graph_(graph), rows_(rows), sizes_(sizes) {}

  Tensors invent() {
    Tensors inputs;
    for (const ValueId id : graph_.inputs) {
      Tensor& tensor = inputs.emplace_back(graph_[id].type, shape_of(graph_[id]));
      for (int64_t i = 0; i < count_of(tensor); ++i) store(tensor, i, element(id, tensor, i));
    }
    return inputs;
  }

 private:
  Shape shape_of(const Value& input) const {
    Shape shape = input.shape.value_or(Shape{-1, -1});
    const bool takes_tokens =
        std::ranges::any_of(graph_.inputs, [&](ValueId id) { return rows_[index_of(id)] > 0; });
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      const std::string name = axis < input.dim_names.size() ? input.dim_names[axis] : "";
      const bool is_state = shape.size() == 3 && axis == 1 && shape[2] > 0 && shape[0] > 1;
      const bool is_length = mentions(name, "len") || mentions(name, "seq");
      if (mentions(name, "batch") || (axis == 0 && shape.size() > 1 && !is_length)) {
        shape[axis] = 1;
      } else if (axis == 0) {
        shape[axis] = is_length || graph_.inputs.size() == 1 ? sizes_.length : 1;
      } else if (shape.size() >= 4) {
        const bool is_colour = shape.size() == 4 && axis == 1 && shape[3] != 3 && !takes_tokens;
        shape[axis] = takes_tokens && shape.back() > 0 ? sizes_.past : is_colour ? 3 : sizes_.side;
      } else {
        shape[axis] = is_state && (*input.shape)[0] > 1 && !is_length ? 1 : sizes_.length;
      }
    }
    return shape;
  }

  double element(ValueId id, const Tensor& tensor, int64_t i) {
    const std::string& name = graph_[id].name;
    const Shape& shape = tensor.shape();
    const int64_t rows = rows_[index_of(id)];
    const bool is_setting = shape.size() < 2 && tensor.size() <= 4;
    if (mentions(name, "mask")) return 1;
    switch (tensor.type()) {
      case DataType::Bool: return !is_setting;
      case DataType::Float16:
      case DataType::BFloat16:
      case DataType::Float32:
      case DataType::Float64: return is_setting ? 1 : static_cast<double>(random_()) * 0x1p-30 - 1;
      default: break;
    }
    if (mentions(name, "position") && !shape.empty()) return static_cast<double>(i % shape.back());
    // A table of two rows is of segments, which real inputs do not alternate.
    if (rows > 0) return rows <= 2 ? 0 : static_cast<double>(random_() % rows);
    if (is_setting) return mentions(name, "len") ? static_cast<double>(sizes_.length) : 1;
    return tensor.type() == DataType::UInt8 ? static_cast<double>(random_() % 256) : 1;
  }

  const Graph& graph_;
  const std::vector<int64_t>& rows_;
  const Sizes sizes_;
  std::minstd_rand random_;
};

}  // namespace

Samples made_up_samples(const Graph& graph, const EngineFactory& engines) {
  constexpr size_t kSamples = 4;
  const std::vector<int64_t> rows = indexed_rows(graph);
  const auto budget = std::make_shared<MemoryBudget>(engines.options().limits.max_memory);
  const Engine engine = engines.engine(graph, nullptr, budget);
  for (const Sizes& sizes : kSizes) {
    try {
      const BudgetScope scope(budget);
      Inventor inventor(graph, rows, sizes);
      std::vector<Feeds> samples;
      Tensors outputs;
      while (samples.size() < kSamples) {
        const Tensors inputs = inventor.invent();
        engines.run(engine, inputs, outputs);
        samples.push_back(name_feeds(graph, inputs));
      }
      return samples;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Cancelled) throw;
    }
  }
  return {};
}

}  // namespace octet::quant
