// octet._native: a thin, private layer over the public C++ API. The package's Python files make
// it pleasant, and _native.pyi gives its types.

#include <nanobind/ndarray.h>

#include <algorithm>

#include "bindings.h"

namespace octet::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("octet._errors").attr("BY_CODE")[int(error.code())];
    PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
  }
}

std::span<const std::byte> as_span(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

std::vector<int64_t> to_list(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// Shares the memory of a C-contiguous array, and keeps the array alive.
Tensor view_array(int type, nb::handle array) {
  const std::shared_ptr<Py_buffer> buffer(new Py_buffer(), [](Py_buffer* held) {
    const nb::gil_scoped_acquire gil;
    PyBuffer_Release(held);
    delete held;
  });
  if (PyObject_GetBuffer(array.ptr(), buffer.get(), PyBUF_ND) != 0) throw nb::python_error();
  const auto element = static_cast<DataType>(type);
  if (std::cmp_not_equal(buffer->itemsize, element_size(element))) {
    throw nb::type_error("the array's elements are not of the given type");
  }
  const std::vector<int64_t> dims(buffer->shape, buffer->shape + buffer->ndim);
  return Tensor::view(element, dims, buffer->buf, buffer);
}

void bind_tensor(nb::module_& module) {
  using Bytes = nb::ndarray<nb::numpy, uint8_t>;
  nb::class_<Tensor>(module, "Tensor")
      .def_static("view", view_array)
      .def_prop_ro("type", [](const Tensor& self) { return int(self.type()); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_list(self.shape()); })
      .def_prop_ro("address",
                   [](const Tensor& self) { return reinterpret_cast<uintptr_t>(self.data()); })
      .def("memory",
           [](Tensor& self) { return Bytes(self.data(), {self.size_bytes()}, nb::find(&self)); });
}

nb::list describe_specs(const std::vector<TensorSpec>& specs) {
  nb::list list;
  for (const TensorSpec& spec : specs) {
    list.append(nb::make_tuple(spec.name, int(spec.type), to_list(spec.shape.value_or(Shape())),
                               spec.dim_names));
  }
  return list;
}

nb::list describe_steps(const std::vector<StepInfo>& steps) {
  nb::list list;
  for (const StepInfo& step : steps) {
    const auto shape =
        step.output_shape ? std::optional(to_list(*step.output_shape)) : std::nullopt;
    list.append(nb::make_tuple(to_text(step.name), step.provider, step.kernel, step.ops,
                               to_text(step.reason), shape, step.multiply_adds, step.milliseconds,
                               step.depth));
  }
  return list;
}

/// `stop` is None, or says whether to give up. `offered` has memory for results, by their places.
std::vector<Tensor> run(const Session& session, const NamedTensors& inputs, nb::handle stop,
                        const std::map<size_t, Tensor>& offered) {
  const Feeds feeds = to_feeds(inputs);
  std::vector<Tensor> results(session.outputs().size());
  for (const auto& [place, tensor] : offered) results.at(place) = tensor;
  Heartbeat heartbeat;
  RunOptions options;
  options.should_stop = [&] {
    if (!heartbeat.is_due()) return false;
    const nb::gil_scoped_acquire gil;
    check_signals();
    return !stop.is_none() && nb::cast<bool>(stop());
  };
  const nb::gil_scoped_release released;
  session.run(feeds, results, options);
  return results;
}

/// `Session::profile` a run at a time, with a look for Ctrl-C after each. Call it without the GIL.
std::vector<StepInfo> profile_interruptibly(const Session& session, const Feeds& feeds, int runs) {
  std::vector<StepInfo> steps = session.profile(feeds, 1);
  std::vector<std::vector<double>> times(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) times[i].push_back(steps[i].milliseconds);
  Heartbeat heartbeat;
  for (int round = 1; round < runs; ++round) {
    if (heartbeat.is_due()) {
      const nb::gil_scoped_acquire gil;
      check_signals();
    }
    const std::vector<StepInfo> again = session.profile(feeds, 1);
    // A model that draws random numbers may take another branch.
    if (!std::ranges::equal(again, steps, {}, &StepInfo::name, &StepInfo::name)) continue;
    for (size_t i = 0; i < steps.size(); ++i) times[i].push_back(again[i].milliseconds);
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    std::ranges::sort(times[i]);
    steps[i].milliseconds = times[i][times[i].size() / 2];
  }
  return steps;
}

nb::list profile(const Session& session, const NamedTensors& inputs, int runs,
                 const std::optional<Path>& trace) {
  const Feeds feeds = to_feeds(inputs);
  std::vector<StepInfo> steps;
  {
    const nb::gil_scoped_release released;
    steps = runs > 0 ? profile_interruptibly(session, feeds, runs) : session.steps(feeds);
    if (trace) save_chrome_trace(*trace, steps);
  }
  return describe_steps(steps);
}

/// Calls `read` without the GIL, on a model given as bytes or as a path.
auto with_model(nb::handle model, const auto& read) {
  const auto call = [&](const auto& source) {
    const nb::gil_scoped_release released;
    return read(source);
  };
  return nb::isinstance<nb::bytes>(model) ? call(as_span(nb::borrow<nb::bytes>(model)))
                                          : call(nb::cast<Path>(model));
}

/// `given` is an octet.SessionOptions.
Session open_session(nb::handle model, nb::handle given) {
  SessionOptions options;
  std::optional<std::string> isa;
  read_option(given, "isa", isa);
  options.isa = to_isa(isa);
  read_option(given, "intra_op_num_threads", options.threads);
  read_option(given, "optimize", options.optimize);
  read_option(given, "skip_padding", options.skip_padding);
  options.limits = to_limits(given.attr("limits"));
  return with_model(model, [&](const auto& source) { return Session(source, options); });
}

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def_static("open", open_session)
      .def("inputs", [](const Session& self) { return describe_specs(self.inputs()); })
      .def("outputs", [](const Session& self) { return describe_specs(self.outputs()); })
      .def("metadata", &Session::metadata)
      .def("padding",
           [](const Session& self) {
             const PaddingInfo& padding = self.padding();
             return nb::make_tuple(padding.skipped, padding.mask, padding.reason);
           })
      .def("binding_ms", &Session::binding_milliseconds)
      .def("run", run, nb::arg(), nb::arg().none(), nb::arg())
      .def("profile", profile, nb::arg(), nb::arg(), nb::arg().none());
  module.def("model_info", [](nb::handle model, nb::handle given) {
    const Limits limits = to_limits(given);
    const auto info =
        with_model(model, [&](const auto& source) { return read_model_info(source, limits); });
    return nb::make_tuple(to_text(info.producer), to_text(info.graph_name), to_text(info.domain),
                          to_text(info.description), info.version);
  });
  module.def("version", version);
  module.def("supported_isas", [] {
    std::vector<std::string> names;
    for (const Isa isa : supported_isas()) names.push_back(to_string(isa));
    return names;
  });
}

}  // namespace
}  // namespace octet::python

NB_MODULE(_native, module) {
  using namespace octet::python;
  // Sessions in globals and on daemon threads are rightly still alive when Python exits.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  bind_tensor(module);
  bind_session(module);
  bind_vision(module);
  bind_quantization(module);
}
