#include "bindings.h"

namespace octet::python {
namespace {

/// Lets Ctrl-C abandon work that reports progress.
Progress interruptible() {
  return [heartbeat = Heartbeat()](std::string_view, size_t, size_t) mutable {
    if (!heartbeat.is_due()) return;
    const nb::gil_scoped_acquire gil;
    check_signals();
  };
}

void bind_samples(nb::module_& module) {
  nb::class_<Samples>(module, "Samples")
      .def_static("from_reader",
                  [](size_t size, const std::function<NamedTensors(size_t)>& read) {
                    return Samples(size, [read](size_t index) { return to_feeds(read(index)); });
                  })
      .def_static("from_npy",
                  [](const Path& folder, const Session& session) {
                    return npy_samples(folder, session.inputs());
                  })
      .def("__len__", &Samples::size);
}

void bind_options(nb::module_& module) {
  using Options = QuantizeOptions;
  using Bound = std::optional<double>;
  using Names = std::vector<std::string>;
  nb::enum_<QuantizedFormat>(module, "Format")
      .value("qdq", QuantizedFormat::Qdq)
      .value("qoperator", QuantizedFormat::QOperator);
  nb::enum_<CalibrationMethod>(module, "Method")
      .value("auto", CalibrationMethod::Auto)
      .value("minmax", CalibrationMethod::MinMax)
      .value("percentile", CalibrationMethod::Percentile)
      .value("entropy", CalibrationMethod::Entropy)
      .value("mse", CalibrationMethod::Mse);
  nb::enum_<OutputKind>(module, "Kind")
      .value("classes", OutputKind::Classes)
      .value("decisions", OutputKind::Decisions)
      .value("embeddings", OutputKind::Embeddings)
      .value("detections", OutputKind::Detections)
      .value("tokens", OutputKind::Tokens)
      .value("signal", OutputKind::Signal);
  nb::class_<Options>(module, "QuantizeOptions")
      .def("__init__", [](Options* self) { new (self) Options{.progress = interruptible()}; })
      .def_rw("format", &Options::format)
      .def_rw("method", &Options::method)
      .def_rw("percentile", &Options::percentile)
      .def_rw("profile", &Options::profile)
      .def_rw("metadata", &Options::metadata)
      .def_rw("threads", &Options::threads)
      .def_rw("output_kinds", &Options::output_kinds)
      .def_rw("all_int8", &Options::all_int8)
      .def(
          "set_corrections",
          [](Options& self, std::optional<bool> equalize, std::optional<bool> error_feedback,
             std::optional<bool> correct_bias) {
            self.equalize = equalize;
            self.error_feedback = error_feedback;
            self.correct_bias = correct_bias;
          },
          nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def(
          "set_budget",
          [](Options& self, Bound max_kl, Bound min_agreement, Bound min_cosine, Bound min_iou,
             Bound min_sqnr) {
            self.budget = {.max_kl = max_kl,
                           .min_agreement = min_agreement,
                           .min_cosine = min_cosine,
                           .min_iou = min_iou,
                           .min_sqnr = min_sqnr};
          },
          nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("set_limits", [](Options& self, nb::handle given) { self.limits = to_limits(given); })
      .def("set_validation", [](Options& self, const Samples& data) { self.validation = data; })
      .def("ignore_among",
           [](Options& self, const Names& names) { self.ignore.push_back({.among = names}); })
      .def("ignore_other_than",
           [](Options& self, const Names& names) { self.ignore.push_back({.other_than = names}); })
      .def("ignore", [](Options& self, const std::string& pattern, const std::string& op_type) {
        self.ignore.push_back({.pattern = pattern, .op_type = op_type});
      });
}

nb::tuple describe(const OutputFigures& figures) {
  return nb::make_tuple(figures.agreement, figures.mean_kl, figures.iou, figures.mean_cosine,
                        figures.worst_cosine, figures.sqnr_db, figures.reference_found,
                        figures.quantized_found);
}

nb::tuple describe(const OutputComparison& output) {
  nb::list worst;
  for (const WorstSample& sample : output.worst) {
    worst.append(nb::make_tuple(sample.index, describe(sample.figures)));
  }
  return nb::make_tuple(to_text(output.name), to_string(output.kind), describe(output.figures),
                        to_text(output.shortfall), worst);
}

nb::tuple describe(const Comparison& result) {
  nb::list outputs;
  for (const OutputComparison& output : result.outputs) outputs.append(describe(output));
  return nb::make_tuple(result.samples, result.top1_agreement, result.mean_kl, result.sqnr_db,
                        result.reference.milliseconds, result.quantized.milliseconds,
                        result.reference.file_bytes, result.quantized.file_bytes, outputs,
                        result.made_up);
}

nb::tuple describe(const QuantizeResult& result) {
  return nb::make_tuple(describe(result.check), result.collapsed, result.recipe,
                        result.quantized_layers, result.float_layers, result.warnings);
}

/// Does the work without the GIL, and gives its result as a tuple.
nb::tuple released(const auto& work) {
  return describe([&] {
    const nb::gil_scoped_release without_gil;
    return work();
  }());
}

template <typename Calibration>
nb::tuple quantize_with(const Path& model, const Calibration& calibration, const Path& output,
                        const QuantizeOptions& options) {
  return released([&] { return quantize(model, calibration, output, options); });
}

}  // namespace

void bind_quantization(nb::module_& module) {
  bind_samples(module);
  bind_options(module);
  nb::class_<CalibrationStatistics>(module, "Statistics")
      .def(nb::init<const Path&>())
      .def("merge", &CalibrationStatistics::merge)
      .def("save", &CalibrationStatistics::save);
  module.def("calibrate", calibrate, WithoutGil());
  module.def("quantize", quantize_with<Samples>);
  module.def("quantize", quantize_with<CalibrationStatistics>);
  module.def("quantize_dynamic",
             [](const Path& model, const Path& output, const QuantizeOptions& options) {
               return released([&] { return quantize_dynamic(model, output, options); });
             });
  module.def(
      "quantize_weights",
      [](const Path& model, int bits, std::optional<int> block_size,
         const std::optional<Samples>& calibration, const Path& output,
         const QuantizeOptions& options) {
        const WeightFormat format{bits, block_size.value_or(WeightFormat().block_size)};
        const Samples samples = calibration.value_or(Samples());
        return released([&] { return quantize_weights(model, format, samples, output, options); });
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
  module.def("compare", [](const Path& reference, const Path& quantized, const Samples& data,
                           int threads, nb::handle limits, const OutputKinds& kinds) {
    const CompareOptions options = {.threads = threads,
                                    .limits = to_limits(limits),
                                    .progress = interruptible(),
                                    .output_kinds = kinds};
    return released([&] { return compare(reference, quantized, data, options); });
  });
}

}  // namespace octet::python
