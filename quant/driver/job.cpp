#include "quant/driver/job.h"

#include <algorithm>
#include <cmath>

#include "ops/passes/qdq.h"
#include "ops/passes/quantized_states.h"
#include "quant/driver/compare.h"
#include "quant/emit/prepare.h"
#include "quant/emit/writers.h"
#include "quant/place/selection.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/platform/atomic_file.h"
#include "runtime/platform/input_file.h"
#include "session/read_within.h"

namespace octet::quant {
namespace {

Profile load_profile(const QuantizeOptions& options) {
  const bool qoperator = options.format == QuantizedFormat::QOperator;
  const std::string name = !options.profile.empty() ? options.profile
                           : qoperator              ? "onnxruntime"
                                                    : "cpu";
  Profile profile;
  try {
    std::string json(builtin_profile(name));
    if (json.empty()) {
      const InputFile file(name);
      json = file.read(0, file.size());
    }
    profile = parse_profile(json);
  } catch (const Error& error) {
    fail_within(fmt::format("profile '{}' is not cpu, onnxruntime, tensorrt or a valid file", name),
                error);
  }
  if (qoperator && !(profile.quantize_outputs && profile.integer_bias &&
                     element_size(profile.activation_type) == 1)) {
    fail(ErrorCode::InvalidArgument,
         "the QOperator format needs 8-bit activations, an int32 bias and quantized outputs, which "
         "profile '{}' does not give",
         name);
  }
  return profile;
}

Target make_target(const Graph& graph, const QuantizeOptions& options) {
  Target target{load_profile(options)};
  for (const NodeSelector& selector : options.ignore) {
    for (const std::string& key : select_nodes(graph, selector)) {
      target.nodes[key].ignored = "an ignore rule names it";
    }
  }
  for (const NodeOverride& rule : options.overrides) {
    const std::optional<ValueRange>& range = rule.input_range;
    if (range && !(range->low < range->high && std::isfinite(range->high - range->low))) {
      fail(ErrorCode::InvalidArgument, "{} to {} is not a range", range->low, range->high);
    }
    for (const std::string& key : select_nodes(graph, rule.nodes)) {
      if (rule.per_channel) target.nodes[key].per_channel = rule.per_channel;
      if (range) target.nodes[key].input_range = Range{range->low, range->high};
    }
  }
  return target;
}

void require_within(std::string_view what, std::optional<double> value, double low, double high) {
  if (value && !(*value >= low && *value <= high)) {
    fail(ErrorCode::InvalidArgument, "{} must be from {} to {}, not {}", what, low, high, *value);
  }
}

void check_options(const QuantizeOptions& options) {
  require_within("the percentile", options.percentile, 50, 100);
  require_within("the largest KL divergence", options.budget.max_kl, 0, INFINITY);
  require_within("the least agreement", options.budget.min_agreement, 0, 1);
  require_within("the largest drop in accuracy", options.budget.max_drop, 0, 1);
  if (options.budget.max_drop && options.labels.empty()) {
    fail(ErrorCode::InvalidArgument, "a limit on the drop in accuracy needs labelled samples");
  }
  if (!options.labels.empty() && options.labels.size() != options.validation.size()) {
    fail(ErrorCode::InvalidArgument, "there are {} labels for {} validation samples",
         options.labels.size(), options.validation.size());
  }
}

/// Low agreement alone may only mean that the float model's own top scores are close.
bool has_collapsed(const Comparison& check) {
  return check.sqnr_db < 6 ||
         (check.sqnr_db < 15 && (check.top1_agreement < 0.6 || check.mean_kl > 0.5));
}

std::string describe_collapse(const Comparison& check, std::vector<LayerComparison> layers) {
  constexpr size_t kNamed = 3;
  std::string text = fmt::format(
      "THE QUANTIZED MODEL HAS COLLAPSED: top-1 agreement is {:.1f}% and SQNR {:.1f} dB.",
      100 * check.top1_agreement, check.sqnr_db);
  std::stable_sort(layers.begin(), layers.end(),
                   [](const auto& a, const auto& b) { return a.alone_sqnr_db < b.alone_sqnr_db; });
  for (size_t i = 0; i < std::min(kNamed, layers.size()); ++i) {
    text +=
        fmt::format("{} '{}' into {} '{}' ({:.1f} dB)", i == 0 ? " The worst tensors:" : ",",
                    layers[i].input, layers[i].op_type, layers[i].name, layers[i].alone_sqnr_db);
  }
  return text + (layers.empty() ? "" : ". Ignore those layers, or set an accuracy budget.");
}

}  // namespace

bool has_budget(const QuantizeOptions& options) {
  const AccuracyBudget& budget = options.budget;
  return budget.max_kl || budget.min_agreement || budget.max_drop || budget.min_cosine ||
         budget.min_iou || budget.min_sqnr;
}

void refuse_corrections(const QuantizeOptions& options) {
  if (options.equalize == true || options.error_feedback == true || options.correct_bias == true) {
    fail(ErrorCode::InvalidArgument, "corrections need calibration samples");
  }
}

Job::Job(std::filesystem::path source, std::filesystem::path output, const QuantizeOptions& options)
    : source_(std::move(source)),
      output_(std::move(output)),
      options_(options),
      engines_(options.threads, options.isa, options.limits, options.progress) {
  check_options(options);
  model_ = load_source_within(options.limits, source_, output_);
  const AtomicFile trial(output_);  // Fails now rather than after minutes of work.
  if (is_quantized(model_.graph)) {
    fail(ErrorCode::InvalidArgument, "{} is quantized already", source_.string());
  }
  prepare(model_.graph);
  target_ = make_target(model_.graph, options);
}

void Job::survey(const StatisticsTable& statistics) {
  visit_graphs(model_.graph, [&](const Graph& graph) {
    Placement placement = place_quantizers(graph, statistics, target_);
    result_.quantized_layers += placement.layers.size();
    result_.float_layers.merge(placement.float_layers);
    for (const Quantizer& quantizer : placement.quantizers) {
      for (const ValueId value : quantizer.measured) {
        if (const uint64_t count = statistics.find(graph[value].name)->not_finite; count > 0) {
          result_.warnings.push_back(fmt::format(
              "tensor '{}' held {} NaN or infinite values; its range covers the finite ones",
              graph[value].name, count));
        }
      }
    }
  });
}

QuantizeResult Job::finish(Graph quantized, Record record, const StatisticsTable& statistics,
                           const Samples& samples) {
  if (result_.quantized_layers == 0) result_.warnings.emplace_back("no layer was quantized");
  result_.recipe = record.recipe;
  record.float_layers = result_.float_layers;
  {
    Model model = std::move(model_);
    model.graph = std::move(quantized);
    upgrade_opset(model, statistics);
    if (options_.format == QuantizedFormat::QOperator) lower_to_qoperator(model);
    model.producer = "octet";
    for (const auto& [key, value] : options_.metadata) model.metadata[key] = value;
    model.metadata[kQuantizationKey] = record.to_json();
    save_model(model, output_);
  }
  check(options_.validation.size() > 0 ? options_.validation : samples);
  return std::move(result_);
}

void Job::check(const Samples& samples) {
  constexpr size_t kLayerSamples = 8;
  if (samples.size() == 0) {
    const Session loads(output_, engines_.options());
    result_.check.reference.file_bytes = std::filesystem::file_size(source_);
    result_.check.quantized.file_bytes = std::filesystem::file_size(output_);
    return;
  }
  result_.check = compare_outputs(source_, output_, samples, engines_);
  result_.collapsed = has_collapsed(result_.check);
  if (!result_.collapsed) return;
  result_.check.layers = compare_layers(source_, output_, samples, kLayerSamples, engines_);
  result_.warnings.push_back(describe_collapse(result_.check, result_.check.layers));
}

}  // namespace octet::quant
