#include "quant/driver/job.h"

#include <algorithm>
#include <cmath>

#include "ops/passes/qdq.h"
#include "ops/passes/quantized_states.h"
#include "quant/driver/compare.h"
#include "quant/driver/made_up.h"
#include "quant/driver/statistics.h"
#include "quant/emit/prepare.h"
#include "quant/emit/writers.h"
#include "quant/measure/readings.h"
#include "quant/place/selection.h"
#include "quant/place/weight_uses.h"
#include "runtime/fail.h"
#include "runtime/formats/model_files.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/platform/input_file.h"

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
    if (json.empty()) json = read_whole_file(name, 16 << 20);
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
  note_weight_uses(graph, target);
  target.profile.quantize_slow_layers |= options.all_int8;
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
  require_within("the least cosine", options.budget.min_cosine, 0, 1);
  require_within("the least IoU", options.budget.min_iou, 0, 1);
  require_within("the least SQNR", options.budget.min_sqnr, -200, 200);
  if (options.budget.max_drop && options.labels.empty()) {
    fail(ErrorCode::InvalidArgument, "a limit on the drop in accuracy needs labelled samples");
  }
  if (!options.labels.empty() && options.labels.size() != options.validation.size()) {
    fail(ErrorCode::InvalidArgument, "there are {} labels for {} validation samples",
         options.labels.size(), options.validation.size());
  }
}

std::string describe_collapse(const std::string& evidence, std::vector<LayerComparison> layers) {
  constexpr size_t kNamed = 3;
  std::string text = fmt::format("THE QUANTIZED MODEL HAS COLLAPSED: {}.", evidence);
  std::stable_sort(layers.begin(), layers.end(), does_more_harm);
  for (size_t i = 0; i < std::min(kNamed, layers.size()); ++i) {
    text +=
        fmt::format("{} '{}' into {} '{}' ({:.1f} dB)", i == 0 ? " The worst tensors:" : ",",
                    layers[i].input, layers[i].op_type, layers[i].name, layers[i].alone_sqnr_db);
  }
  return text + (layers.empty() ? "" : ". Ignore those layers, or set an accuracy budget.");
}

/// With nothing found, the two models agree whatever was done to one of them.
bool found_nothing(const Comparison& check) {
  return std::ranges::any_of(check.outputs, [](const OutputComparison& output) {
    return output.kind == OutputKind::Detections && output.figures.reference_found == 0;
  });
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
      guard_({output_}),
      options_(options),
      engines_(options.threads, options.isa, options.limits, options.progress) {
  check_options(options);
  note_samples(options.validation);
  model_ = engines_.load(source_);
  if (is_quantized(model_.graph)) {
    fail(ErrorCode::InvalidArgument, "{} is quantized already", source_.string());
  }
  prepare(model_.graph);
  require_outputs(model_.graph, options.output_kinds);
  target_ = make_target(model_.graph, options);
}

void Job::survey(const StatisticsTable& statistics) {
  fixes_ranges_ = true;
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
  const Samples& given = options_.validation.size() > 0 ? options_.validation : samples;
  const Samples checked = given.size() > 0 ? given : made_up_samples(model_.graph, engines_);
  std::optional<StagedModel> staged;
  {
    Model model = std::move(model_);
    model.graph = std::move(quantized);
    upgrade_opset(model, statistics);
    if (options_.format == QuantizedFormat::QOperator) lower_to_qoperator(model);
    model.producer = "octet";
    for (const auto& [key, value] : options_.metadata) model.metadata[key] = value;
    model.metadata[kQuantizationKey] = record.to_json();
    staged.emplace(model, output_);
  }
  check(staged->readable_path(), checked, given.size() == 0);
  staged->commit();
  return std::move(result_);
}

void Job::check(const std::filesystem::path& written, const Samples& samples, bool made_up) {
  constexpr size_t kLayerSamples = 8;
  Comparison& check = result_.check;
  if (samples.size() == 0) {
    const Session loads(written, engines_.options());
    check.reference.file_bytes = model_bytes(source_);
    check.quantized.file_bytes = model_bytes(written);
    result_.warnings.emplace_back(
        "the result loads but was not run, since the model takes none of the inputs made up for "
        "it; give --validation");
    return;
  }
  const OutputKinds& kinds = options_.output_kinds;
  const ComparedOutputs compared = compare_outputs(source_, written, samples, kinds, engines_);
  check = compared.comparison;
  check.made_up = made_up;
  // Their indices are among samples that the caller never saw.
  if (options_.validation.size() == 0) {
    for (OutputComparison& output : check.outputs) output.worst.clear();
  }
  if (found_nothing(check) && !made_up) {
    result_.warnings.emplace_back(
        "the float model finds no box in the samples, so the check says little; are they typical, "
        "and is the preprocessing right?");
  }
  if (compared.collapse.empty()) return;
  if (made_up && fixes_ranges_) {
    result_.warnings.emplace_back(
        "the check is poor, but its made-up input may lie outside the calibrated ranges; "
        "give --validation to tell whether the model has collapsed");
    return;
  }
  result_.collapsed = true;
  check.layers = compare_layers(source_, written, samples, kLayerSamples, kinds, engines_);
  result_.warnings.push_back(describe_collapse(compared.collapse, check.layers));
}

}  // namespace octet::quant
