// Layer and RMS normalization, with the Add before it and the quantization after it. A few rows at
// a time go through all three, so that memory is passed once.

#include "providers/fp32/match_layer_norm.h"
#include "providers/output_quantizer.h"

namespace octet::fp32 {
namespace {

/// The elements in those few rows: their terms, sums and results all fit the L1 cache.
constexpr int64_t kBlock = 1536;

/// The operands are x or a term of it, the gain, the bias, and the other term if there is one.
struct Fusion {
  Normalization how;
  bool adds = false;
  /// Among the outputs; negative if nothing else needs it.
  int result = -1;
  int sum = -1;
  std::shared_ptr<const OutputQuantizer> quantizer = nullptr;
};

class LayerNormKernel final : public Kernel {
 public:
  LayerNormKernel(const Routines& routines, const Fusion& fusion, Extent all)
      : routines_(routines), fusion_(fusion), all_(all), block_(divide_up(kBlock, all.columns)) {
    if (!fusion.quantizer) return;
    needs.shared_scratch = fusion.quantizer->shared_scratch();
    if (fusion.result >= 0) return;
    if (fusion.quantizer->is_dynamic()) {
      needs.shared_scratch += all.rows * all.columns * sizeof(float);
    } else {
      needs.thread_scratch = block_ * all.columns * sizeof(float);
    }
  }

  void run(const KernelArgs& args) const override {
    const OutputQuantizer* quantizer = fusion_.quantizer.get();
    float* results = all_results(args);
    if (quantizer) quantizer->start(args);
    // This takes several times as long as a light loop.
    const int64_t grain = grain_rows(4 * all_.columns);
    args.pool.parallel_ranges(all_.rows, grain, [&](int64_t row, int64_t end, int thread) {
      for (; row < end; row += block_) {
        const Extent extent{std::min(block_, end - row), all_.columns};
        const int64_t first = row * all_.columns;
        float* out = results ? results + first : scratch_as<float>(args.thread_scratch(thread));
        normalize(args, first, extent, out);
        if (quantizer) quantizer->take(args, out, first, extent.rows * extent.columns, thread);
      }
    });
    if (quantizer) quantizer->finish(args, results, all_.rows * all_.columns);
  }

 private:
  /// Null if a block's are not needed once it is quantized.
  float* all_results(const KernelArgs& args) const {
    if (fusion_.result >= 0) return args.outputs[fusion_.result].as<float>();
    if (!fusion_.quantizer->is_dynamic()) return nullptr;
    return scratch_as<float>(args.shared_scratch + fusion_.quantizer->shared_scratch());
  }

  void normalize(const KernelArgs& args, int64_t first, Extent extent, float* out) const {
    const float* x = args.inputs[0].as<float>() + first;
    if (fusion_.adds) {
      float* sum = fusion_.sum >= 0 ? args.outputs[fusion_.sum].as<float>() + first : out;
      routines_.combine(Arithmetic::Add, {x}, {args.inputs[3].as<float>() + first},
                        {1, extent.rows * extent.columns}, {sum});
      x = sum;
    }
    Normalization how = fusion_.how;
    how.gain = {args.inputs[1].as<float>()};
    how.bias = {args.inputs[2].as<float>()};
    routines_.normalize_rows(how, {x, extent.columns}, extent, {out, extent.columns});
  }

  const Routines& routines_;
  const Fusion& fusion_;
  Extent all_;
  int64_t block_;  ///< In rows.
};

/// The normalization of the sum of two plain tensors of one shape.
std::optional<LayerNorm> match_after_add(ClaimContext& context, const Node& add) {
  const auto is_term = [&](ValueId term) {
    return context.layout(term) == Layout::Plain && context.same_shape(term, add.output());
  };
  // The step must be able to run before the sum's other readers.
  const auto is_ready = [&](ValueId row) { return row == ValueId::None || context.constant(row); };
  for (const NodeId reader : context.uses().consumers(add.output())) {
    std::optional<LayerNorm> norm = match_layer_norm(context, reader);
    if (norm && norm->x == add.output() && is_ready(norm->gain) && is_ready(norm->bias) &&
        std::ranges::all_of(add.inputs, is_term)) {
      return norm;
    }
  }
  return std::nullopt;
}

}  // namespace

Offer offer_layer_norm(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const bool adds = node.is("Add");
  const std::optional<LayerNorm> norm =
      adds ? match_after_add(context, node) : match_layer_norm(context, id);
  if (!norm) return Declined{"it does not start a layer normalization"};

  Claim claim = start_claim(norm->nodes, "layer_norm");
  claim.inputs = {{node.input(0)}, {norm->gain}, {norm->bias}};
  if (adds) {
    claim.nodes.insert(claim.nodes.begin(), id);
    claim.inputs.push_back({node.input(1)});
  }
  Fusion fusion{norm->how, adds};
  fusion.quantizer = take_output_quantizer(context, norm->output, claim);
  const auto put_out = [&](ValueId value) {
    claim.outputs.push_back({value});
    return static_cast<int>(claim.outputs.size()) - 1;
  };
  if (!fusion.quantizer || is_read_elsewhere(context, norm->output, claim.nodes))
    fusion.result = put_out(norm->output);
  if (adds && is_read_elsewhere(context, norm->x, claim.nodes)) fusion.sum = put_out(norm->x);
  claim.bind = [x = norm->x, axis = norm->axis, fusion](const ShapeTable& shapes, Target& target) {
    const Extent all{product(shapes[x], 0, axis), product(shapes[x], axis)};
    return std::make_unique<LayerNormKernel>(routines_for(target), fusion, all);
  };
  return claim;
}

}  // namespace octet::fp32
