// Run, RunAsync and IoBinding.

#include <octet/error.h>

#include <algorithm>
#include <cstring>

#include "objects.h"

struct OrtIoBinding {
  std::shared_ptr<octet::ortapi::LoadedModel> model;
  octet::Feeds inputs = {};
  /// A defined tensor is the caller's memory for that output. Each run allocates the others.
  std::vector<octet::NamedTensor> outputs = {};
  /// For each of those, what the latest run gave, or else the same.
  std::vector<octet::Tensor> results = {};
};

namespace octet::ortapi {
namespace {

size_t place_of_output(const LoadedModel& model, std::string_view name) {
  const auto place = model.output_places.find(name);
  if (place == model.output_places.end()) {
    refuse(ORT_INVALID_ARGUMENT, "the model has no output '{}'", name);
  }
  return place->second;
}

/// The session checks all the rest.
void check_overridden_dimensions(const LoadedModel& model, const Feeds& feeds) {
  const auto fits = [](int64_t declared, int64_t given) {
    return declared < 0 || declared == given;
  };
  for (const NamedTensor& feed : feeds) {
    const auto spec = std::ranges::find(model.inputs, feed.name, &TensorSpec::name);
    if (spec != model.inputs.end() && spec->shape &&
        !std::ranges::equal(*spec->shape, feed.tensor.shape(), fits)) {
      refuse(ORT_INVALID_ARGUMENT, "input '{}' must have shape {}, but has {}", feed.name,
             to_string(*spec->shape), to_string(feed.tensor.shape()));
    }
  }
}

void keep_for_profile(LoadedModel& model, Feeds feeds) {
  for (NamedTensor& feed : feeds) feed.tensor = feed.tensor.clone();
  const std::lock_guard lock(model.profile_mutex);
  model.profiled_feeds = std::move(feeds);
}

/// The result, in the caller's memory if there is any.
Tensor deliver(const Tensor& result, const NamedTensor& output) {
  require_shared_layout(result.type());
  if (!output.tensor.defined()) return result;
  Tensor target = output.tensor;
  if (target.type() != result.type() || target.shape() != result.shape()) {
    refuse(ORT_INVALID_ARGUMENT, "output '{}' is {} {}, but its tensor is {} {}", output.name,
           to_string(result.type()), to_string(result.shape()), to_string(target.type()),
           to_string(target.shape()));
  }
  // A run that had to read that memory too has made the result elsewhere.
  if (target.data() != result.data() && target.size() > 0) {
    std::memmove(target.data(), result.data(), target.size_bytes());
  }
  return target;
}

/// A tensor for each of `outputs`. Those that are defined there are the caller's memory.
std::vector<Tensor> run(LoadedModel& model, const Feeds& inputs,
                        const std::vector<NamedTensor>& outputs, const Flag& terminate) {
  if (outputs.empty()) refuse(ORT_INVALID_ARGUMENT, "at least one output must be asked for");
  if (model.has_overrides) check_overridden_dimensions(model, inputs);
  std::vector<size_t> places;
  std::vector<Tensor> results(model.outputs.size());
  for (const NamedTensor& output : outputs) {
    results[places.emplace_back(place_of_output(model, output.name))] = output.tensor;
  }

  RunOptions options;
  if (terminate) options.should_stop = [&] { return terminate->load(); };
  try {
    model.session.run(inputs, results, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::Cancelled) throw;
    refuse(ORT_FAIL, "the run ended because its terminate flag was set");
  }
  if (model.profiling) keep_for_profile(model, inputs);

  std::vector<Tensor> delivered;
  for (size_t i = 0; i < outputs.size(); ++i) {
    delivered.push_back(deliver(results[places[i]], outputs[i]));
  }
  return delivered;
}

Flag terminate_flag(const OrtRunOptions* options) {
  return options != nullptr ? options->terminate : nullptr;
}

/// The arguments of Run or RunAsync. It shares the caller's tensors, and copies the names.
class Call {
 public:
  Call(const OrtSession& session, const OrtRunOptions* options, const char* const* input_names,
       const OrtValue* const* inputs, size_t input_count, const char* const* output_names,
       size_t output_count, OrtValue** outputs)
      : model_(session.model),
        terminate_(terminate_flag(options)),
        inputs_(named(input_names, inputs, input_count)),
        outputs_(named(output_names, outputs, output_count)),
        handles_(outputs) {}

  /// Fills the null handles among the outputs: all of them, or none if it throws.
  void perform() const {
    const std::vector<Tensor> results = run(*model_, inputs_, outputs_, terminate_);
    std::vector<std::unique_ptr<OrtValue>> created(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (handles_[i] == nullptr) created[i] = std::make_unique<OrtValue>();
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (created[i]) handles_[i] = created[i].release();
      handles_[i]->tensor = results[i];
    }
  }

 private:
  static std::vector<NamedTensor> named(const char* const* names, const OrtValue* const* values,
                                        size_t count) {
    std::vector<NamedTensor> tensors;
    tensors.reserve(array_of(values, count, "an array of values").size());
    for (const char* name : array_of(names, count, "an array of names")) {
      const OrtValue* value = values[tensors.size()];
      tensors.push_back({&required(name, "a name"), value != nullptr ? value->tensor : Tensor()});
    }
    return tensors;
  }

  std::shared_ptr<LoadedModel> model_;
  Flag terminate_;
  Feeds inputs_;
  std::vector<NamedTensor> outputs_;
  OrtValue** handles_;
};

void add_calls(OrtApi& api) {
  api.Run = checked([](OrtSession& session, const OrtRunOptions* options,
                       const char* const* input_names, const OrtValue* const* inputs,
                       size_t input_count, const char* const* output_names, size_t output_count,
                       OrtValue** outputs) {
    Call(session, options, input_names, inputs, input_count, output_names, output_count, outputs)
        .perform();
  });
  // The callback owns its status, and is told of no outputs if there is one.
  api.RunAsync = checked(
      [](OrtSession& session, const OrtRunOptions* options, const char* const* input_names,
         const OrtValue* const* inputs, size_t input_count, const char* const* output_names,
         size_t output_count, OrtValue** outputs, RunAsyncCallbackFn callback, void* user_data) {
        required(callback, "the callback");
        const Call call(session, options, input_names, inputs, input_count, output_names,
                        output_count, outputs);
        session.queue.post([=] {
          OrtStatus* status = status_of([&] { call.perform(); });
          callback(user_data, outputs, status != nullptr ? 0 : output_count, status);
        });
      });
}

/// Replaces the tensor of that name or adds one, and returns its place.
size_t set_tensor(std::vector<NamedTensor>& bound, std::string_view name, const Tensor& tensor) {
  const size_t place = std::ranges::find(bound, name, &NamedTensor::name) - bound.begin();
  if (place == bound.size()) bound.push_back({std::string(name), {}});
  bound[place].tensor = tensor;
  return place;
}

void bind_output(OrtIoBinding& binding, std::string_view name, const Tensor& tensor) {
  place_of_output(*binding.model, name);
  const size_t place = set_tensor(binding.outputs, name, tensor);
  binding.results.resize(binding.outputs.size());
  binding.results[place] = tensor;
}

/// The names stand end to end, with nothing between or after them.
void get_output_names(const OrtIoBinding& binding, OrtAllocator& allocator, char*& text,
                      size_t*& lengths, size_t& count) {
  std::string joined;
  Allocated<size_t> sizes = allocate<size_t>(allocator, binding.outputs.size());
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    joined += binding.outputs[i].name;
    sizes.get()[i] = binding.outputs[i].name.size();
  }
  text = binding.outputs.empty() ? nullptr : copy_text(allocator, joined).release();
  lengths = sizes.release();
  count = binding.outputs.size();
}

void add_bindings(OrtApi& api) {
  api.CreateIoBinding = checked(
      [](OrtSession& session, OrtIoBinding*& out) { out = new OrtIoBinding{session.model}; });
  api.ReleaseIoBinding = release;
  api.BindInput = checked([](OrtIoBinding& binding, std::string_view name, const OrtValue& value) {
    if (std::ranges::count(binding.model->inputs, name, &TensorSpec::name) == 0) {
      refuse(ORT_INVALID_ARGUMENT, "the model has no input '{}'", name);
    }
    set_tensor(binding.inputs, name, value.tensor);
  });
  api.BindOutput = checked([](OrtIoBinding& binding, std::string_view name, const OrtValue& value) {
    bind_output(binding, name, value.tensor);
  });
  api.BindOutputToDevice =
      checked([](OrtIoBinding& binding, std::string_view name, const OrtMemoryInfo& memory) {
        require_cpu(memory);
        bind_output(binding, name, Tensor());
      });
  api.ClearBoundInputs = [](OrtIoBinding* binding) noexcept {
    if (binding != nullptr) binding->inputs.clear();
  };
  api.ClearBoundOutputs = [](OrtIoBinding* binding) noexcept {
    if (binding == nullptr) return;
    binding->outputs.clear();
    binding->results.clear();
  };
  api.SynchronizeBoundInputs = Accepted();
  api.SynchronizeBoundOutputs = Accepted();

  api.RunWithBinding =
      checked([](OrtSession& session, const OrtRunOptions* options, const OrtIoBinding& binding) {
        // The header calls it const, but the results are its to keep.
        const_cast<OrtIoBinding&>(binding).results =
            run(*session.model, binding.inputs, binding.outputs, terminate_flag(options));
      });
  api.GetBoundOutputNames = checked(
      [](const OrtIoBinding& binding, OrtAllocator& allocator, char*& text, size_t*& lengths,
         size_t& count) { get_output_names(binding, allocator, text, lengths, count); });
  api.GetBoundOutputValues = checked(
      [](const OrtIoBinding& binding, OrtAllocator& allocator, OrtValue**& out, size_t& count) {
        std::vector<std::unique_ptr<OrtValue>> values;
        for (const Tensor& result : binding.results) {
          values.push_back(std::make_unique<OrtValue>(OrtValue{result}));
        }
        out = hand_over(values, allocator);
        count = values.size();
      });
}

}  // namespace

void add_runs(OrtApi& api) {
  add_calls(api);
  add_bindings(api);
}

}  // namespace octet::ortapi
