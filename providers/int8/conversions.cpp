// The steps between float32 and bytes.

#include <algorithm>

#include "ops/op.h"
#include "ops/params/dynamic_range.h"
#include "providers/int8/offers.h"
#include "providers/output_quantizer.h"

namespace octet {
namespace int8 {
namespace {

constexpr int64_t kGrainElements = kGrainBytes / 4;
const Declined kNotPerTensor{"it does not have one constant float32 scale and 8-bit zero point"};

LinearParameters parameters_for(const Scaling& scaling) {
  return {scaling.scale, {scaling.zero_point}, static_cast<uint8_t>(scaling.is_signed ? 128 : 0)};
}

/// Whether the bytes go to a convolution, which wants them channels-last.
bool feeds_convolution(const ClaimContext& context, ValueId value, int depth = 0) {
  const auto readers = context.uses().consumers(value);
  return std::any_of(readers.begin(), readers.end(), [&](NodeId id) {
    const Node& node = context.graph()[id];
    return node.is("Conv") || node.is("ConvInteger") ||
           (depth == 0 && node.is("DequantizeLinear") &&
            feeds_convolution(context, node.output(), 1));
  });
}

/// Gives the claim of a quantizing node its first input and output. Returns whether they are the
/// planes and the pixels of an RGB image.
bool set_operands(const ClaimContext& context, const Node& node, Claim& claim) {
  const ValueId x = node.input(0);
  const Layout layout = context.layout(x);
  const bool rgb = layout == Layout::Plain && context.rank(x) > 2 &&
                   feeds_convolution(context, node.output()) &&
                   context.ask([x](const ShapeTable& shapes) { return shapes[x][1] == 3; });
  claim.inputs = {{x, layout}};
  claim.outputs = {{node.output(), rgb ? Layout::ChannelsLast : layout}};
  return rgb;
}

/// Into output 0.
void quantize_all(const Kernels& kernels, const KernelArgs& args, const float* in, int64_t count,
                  const LinearParameters& parameters) {
  args.pool.parallel_ranges(count, kGrainElements, [&](int64_t i, int64_t end, int) {
    kernels.quantize(end - i, in + i, args.outputs[0].as<uint8_t>() + i, parameters);
  });
}

/// Quantizes a tensor, and interleaves the planes of an RGB image as it goes.
class Quantizer {
 public:
  Quantizer(const Target& target, const Shape& shape, bool rgb)
      : kernels_(kernels_for(target.isa())),
        elements_(shape.elements()),
        plane_(rgb ? elements_ / shape[0] / 3 : 0) {}

  int64_t elements() const { return elements_; }

  void run(const KernelArgs& args, const LinearParameters& parameters) const {
    const auto* in = args.inputs[0].as<const float>();
    auto* out = args.outputs[0].as<uint8_t>();
    if (plane_ == 0) return quantize_all(kernels_, args, in, elements_, parameters);
    args.pool.parallel_ranges(elements_ / 3, kGrainElements / 3, [&](int64_t i, int64_t end, int) {
      for (int64_t count = 0; i < end; i += count) {
        count = std::min(end - i, plane_ - i % plane_);
        kernels_.quantize_rgb(count, {in + i / plane_ * 2 * plane_ + i, plane_}, out + 3 * i,
                              parameters);
      }
    });
  }

 private:
  const Kernels& kernels_;

  int64_t elements_;
  int64_t plane_;  ///< Pixels in each, if there are planes to interleave.
};

struct alignas(64) Range {
  float ends[2] = {0, 0};
};

/// One for each thread, at the start of the shared scratch.
Range* ranges_of(const KernelArgs& args) { return scratch_as<Range>(args.shared_scratch); }

void clear_ranges(const KernelArgs& args) {
  std::fill_n(ranges_of(args), args.pool.threads(), Range{});
}

/// Chooses DynamicQuantizeLinear's scale and zero point from the ranges, and puts them out.
LinearParameters settle_scaling(const KernelArgs& args) {
  const Range* ranges = ranges_of(args);
  float low = 0;
  float high = 0;
  for (int thread = 0; thread < args.pool.threads(); ++thread) {
    low = std::min(low, ranges[thread].ends[0]);
    high = std::max(high, ranges[thread].ends[1]);
  }
  const DynamicScaling scaling(low, high);
  *args.outputs[1].as<float>() = scaling.scale;
  *args.outputs[2].as<uint8_t>() = scaling.zero_point;
  return {scaling.scale, {scaling.zero_point}};
}

/// Writes the three outputs of DynamicQuantizeRows, from row `first` on.
void quantize_rows(const Kernels& kernels, const KernelArgs& args, const float* floats,
                   int64_t first, Extent extent) {
  // The ranges of a few rows are found before any is used, so that their latencies overlap.
  constexpr int64_t kRows = 4;
  const int64_t length = extent.columns;
  uint8_t* codes = args.outputs[0].as<uint8_t>() + first * length;
  float* scales = args.outputs[1].as<float>() + first;
  uint8_t* zero_points = args.outputs[2].as<uint8_t>() + first;
  for (int64_t begin = 0; begin < extent.rows; begin += kRows) {
    const int64_t end = std::min(begin + kRows, extent.rows);
    for (int64_t row = begin; row < end; ++row) {
      float range[2] = {0, 0};
      kernels.extend_range(length, floats + row * length, range);
      const DynamicScaling scaling(range[0], range[1]);
      scales[row] = scaling.scale;
      zero_points[row] = scaling.zero_point;
    }
    for (int64_t row = begin; row < end; ++row) {
      kernels.quantize(length, floats + row * length, codes + row * length,
                       {scales[row], {zero_points[row]}, 0, true});
    }
  }
}

bool has_every_output(const Node& node) {
  return node.outputs.size() == 3 && std::ranges::count(node.outputs, ValueId::None) == 0;
}

/// Without parameters it is dynamic.
class FusedQuantizer final : public OutputQuantizer {
 public:
  FusedQuantizer(const Target& target, const std::optional<LinearParameters>& parameters)
      : kernels_(kernels_for(target.isa())), threads_(target.threads()), parameters_(parameters) {}

  bool is_dynamic() const override { return !parameters_; }
  size_t shared_scratch() const override { return is_dynamic() ? threads_ * sizeof(Range) : 0; }

  void start(const KernelArgs& args) const override {
    if (is_dynamic()) clear_ranges(args);
  }
  void take(const KernelArgs& args, const float* floats, int64_t first, int64_t count,
            int thread) const override {
    if (!parameters_) return kernels_.extend_range(count, floats, ranges_of(args)[thread].ends);
    kernels_.quantize(count, floats, args.outputs[0].as<uint8_t>() + first, *parameters_);
  }
  void finish(const KernelArgs& args, const float* floats, int64_t count) const override {
    if (is_dynamic()) quantize_all(kernels_, args, floats, count, settle_scaling(args));
  }

 private:
  const Kernels& kernels_;
  int threads_;
  std::optional<LinearParameters> parameters_;
};

class FusedRowQuantizer final : public OutputQuantizer {
 public:
  FusedRowQuantizer(const Target& target, int64_t length)
      : kernels_(kernels_for(target.isa())), length_(length) {}

  bool is_dynamic() const override { return false; }
  size_t shared_scratch() const override { return 0; }

  void start(const KernelArgs& /*args*/) const override {}
  void take(const KernelArgs& args, const float* floats, int64_t first, int64_t count,
            int /*thread*/) const override {
    quantize_rows(kernels_, args, floats, first / length_, {count / length_, length_});
  }
  void finish(const KernelArgs& /*args*/, const float* /*floats*/,
              int64_t /*count*/) const override {}

 private:
  const Kernels& kernels_;
  int64_t length_;
};

/// Null unless the node quantizes, and can take `value` some whole rows at a time.
std::shared_ptr<const OutputQuantizer> fused_quantizer(ClaimContext& context, const Node& node,
                                                       ValueId value) {
  if (node.is("QuantizeLinear")) {
    const std::optional<Scaling> scaling = scaling_of(context, node);
    return scaling ? std::make_shared<FusedQuantizer>(context, parameters_for(*scaling)) : nullptr;
  }
  if (!has_every_output(node)) return nullptr;
  if (node.is("DynamicQuantizeLinear"))
    return std::make_shared<FusedQuantizer>(context, std::nullopt);
  if (!quantizes_rows(node)) return nullptr;
  const auto row_length = [&](ValueId v) { return context.extent(v, context.rank(v) - 1); };
  const int64_t length = row_length(node.input(0));
  return length == row_length(value) ? std::make_shared<FusedRowQuantizer>(context, length)
                                     : nullptr;
}

}  // namespace

Offer offer_quantize(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Scaling> scaling = scaling_of(context, node);
  if (!scaling) return kNotPerTensor;
  Claim claim = start_claim(context, Cursor::after(context, id), "quantize");
  claim.bind = [x = node.input(0), rgb = set_operands(context, node, claim),
                parameters = parameters_for(*scaling)](const ShapeTable& shapes, Target& target) {
    return make_kernel([quantizer = Quantizer(target, shapes[x], rgb),
                        parameters](const KernelArgs& args) { quantizer.run(args, parameters); });
  };
  return claim;
}

Offer offer_dynamic_quantize(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (!has_every_output(node)) return Declined{"it omits an output"};
  Claim claim = start_claim(context, Cursor::after(context, id), "dynamic_quantize");
  const bool rgb = set_operands(context, node, claim);
  claim.outputs.insert(claim.outputs.end(), {{node.output(1)}, {node.output(2)}});
  claim.bind = [x = node.input(0), rgb](const ShapeTable& shapes, Target& target) {
    const auto run = [quantizer = Quantizer(target, shapes[x], rgb),
                      &kernels = kernels_for(target.isa())](const KernelArgs& args) {
      const auto measure = [&](int64_t i, int64_t end, int thread) {
        kernels.extend_range(end - i, args.inputs[0].as<float>() + i, ranges_of(args)[thread].ends);
      };
      clear_ranges(args);
      args.pool.parallel_ranges(quantizer.elements(), 2 * kGrainElements, measure);
      quantizer.run(args, settle_scaling(args));
    };
    return make_kernel(run, {target.threads() * sizeof(Range)});
  };
  return claim;
}

Offer offer_quantize_rows(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (!quantizes_rows(node) || !has_every_output(node)) return Declined{};
  Claim claim = start_claim(context, Cursor::after(context, id), "quantize_rows");
  claim.inputs = {{node.input(0)}};
  for (const ValueId output : node.outputs) claim.outputs.push_back({output});
  claim.bind = bind_matrix(
      node.input(0), Layout::Plain, [](const Kernels& kernels, Matrix x, const KernelArgs& args) {
        const int64_t grain = std::max<int64_t>(kGrainElements / x.columns, 1);
        args.pool.parallel_ranges(x.rows, grain, [&](int64_t row, int64_t end, int /*thread*/) {
          quantize_rows(kernels, args, args.inputs[0].as<const float>() + row * x.columns, row,
                        {end - row, x.columns});
        });
      });
  return claim;
}

Offer offer_dequantize(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Scaling> scaling = scaling_of(context, node);
  if (!scaling) return kNotPerTensor;
  // A graph output is plain, and bytes are a quarter of the work to transpose.
  const Layout layout =
      context.uses().exposed(node.output()) ? Layout::Plain : context.layout(node.input(0));
  Claim claim = start_claim(context, Cursor::after(context, id), "dequantize");
  claim.inputs = {{node.input(0), layout}};
  claim.outputs = {{node.output(), layout}};
  claim.bind = [y = node.output(), parameters = parameters_for(*scaling)](const ShapeTable& shapes,
                                                                          Target& target) {
    return make_kernel([&kernels = kernels_for(target.isa()), elements = shapes[y].elements(),
                        parameters](const KernelArgs& args) {
      args.pool.parallel_ranges(elements, kGrainElements, [&](int64_t i, int64_t end, int) {
        kernels.dequantize(end - i, args.inputs[0].as<const uint8_t>() + i,
                           args.outputs[0].as<float>() + i, parameters);
      });
    });
  };
  return claim;
}

}  // namespace int8

std::shared_ptr<const OutputQuantizer> take_output_quantizer(ClaimContext& context, ValueId value,
                                                             Claim& claim) {
  for (const NodeId reader : context.uses().consumers(value)) {
    if (!context.available(reader) || context.graph()[reader].input(0) != value) continue;
    Cursor cursor = Cursor::after(context, reader);
    const auto last = [&]() -> const Node& { return context.graph()[cursor.nodes.back()]; };
    while (has_trait(last(), Trait::Reshapes) && cursor.next()) cursor.advance();
    const Node& node = last();
    std::shared_ptr<const OutputQuantizer> quantizer = int8::fused_quantizer(context, node, value);
    if (!quantizer) continue;
    claim.nodes.insert(claim.nodes.end(), cursor.nodes.begin(), cursor.nodes.end());
    for (const ValueId output : node.outputs) claim.outputs.push_back({output});
    return quantizer;
  }
  return nullptr;
}

}  // namespace octet
