// Loading a model, and what a session tells about it.

#include <octet/error.h>
#include <octet/system.h>
#include <octet/trace.h>

#include <algorithm>
#include <chrono>

#include "objects.h"

struct OrtModelMetadata {
  octet::ModelInfo info;
  std::map<std::string, std::string> custom;
};

namespace octet::ortapi {
namespace {

constexpr int kProfiledRuns = 10;

Logger logger_for(const OrtEnv& env, const OrtSessionOptions& options) {
  Logger logger = env.logger;
  logger.least_severity = options.least_severity.value_or(env.least_severity);
  logger.id = options.log_id.value_or(logger.id);
  if (options.log_function != nullptr) {
    logger.function = options.log_function;
    logger.parameter = options.log_parameter;
  }
  return logger;
}

SessionOptions settings_for(const OrtEnv& env, const OrtSessionOptions& options) {
  SessionOptions settings = options.session;
  if (options.uses_global_threads) {
    if (!env.thread_pool) {
      refuse(ORT_FAIL,
             "a session without threads of its own needs an environment from "
             "CreateEnvWithGlobalThreadPools");
    }
    settings.thread_pool = env.thread_pool;
  }
  return settings;
}

/// Only bytes that are no model at all fail this, and ONNX Runtime has a code for those.
ModelInfo info_of(const auto& source) {
  try {
    return read_model_info(source);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidModel) throw;
    refuse(ORT_INVALID_PROTOBUF, "{}", error.what());
  }
}

void override_dimensions(std::vector<TensorSpec>& specs,
                         const std::map<std::string, int64_t>& sizes) {
  for (TensorSpec& spec : specs) {
    for (size_t axis = 0; axis < spec.dim_names.size(); ++axis) {
      if (const auto size = sizes.find(spec.dim_names[axis]); size != sizes.end()) {
        (*spec.shape)[axis] = size->second;
        spec.dim_names[axis].clear();
      }
    }
  }
}

void check_cancellation([[maybe_unused]] const OrtSessionOptions& options) {
#if ORT_API_VERSION >= 22
  if (*options.load_cancelled) refuse(ORT_MODEL_LOAD_CANCELED, "loading was cancelled");
#endif
}

void announce(const Logger& logger, const OrtSessionOptions& options, const Session& session) {
  logger.log(ORT_LOGGING_LEVEL_INFO,
             fmt::format("octet {} runs this session: {}, threads: {}", version(),
                         to_string(session.isa()), session.threads()));
  if (options.session.skip_padding && !session.padding().skipped) {
    logger.log(ORT_LOGGING_LEVEL_WARNING, "padding is not skipped: " + session.padding().reason);
  }
  if (!options.optimized_file.empty()) {
    logger.log(ORT_LOGGING_LEVEL_WARNING,
               "octet saves no optimized model, so it does not write " + options.optimized_file);
  }
}

/// `source` is a path or bytes.
OrtSession* create_session(const OrtEnv& env, const auto& source, const OrtSessionOptions* given) {
  const OrtSessionOptions options = given != nullptr ? *given : OrtSessionOptions();
  check_cancellation(options);
  ModelInfo info = info_of(source);
  const std::shared_ptr<LoadedModel> model(
      new LoadedModel{Session(source, settings_for(env, options)), std::move(info)});
  check_cancellation(options);

  override_dimensions(model->inputs, options.dimensions);
  override_dimensions(model->outputs, options.dimensions);
  model->has_overrides = !options.dimensions.empty();
  for (size_t i = 0; i < model->outputs.size(); ++i) {
    model->output_places.emplace(model->outputs[i].name, i);
  }
  uint64_t start = 0;
  if (options.profile_prefix) {
    start = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
    model->trace = fmt::format("{}_{}.json", *options.profile_prefix, start);
    model->profiling = true;
  }
  announce(logger_for(env, options), options, model->session);
  return new OrtSession{model, start};
}

OrtSession* session_from_memory(const OrtEnv& env, const void* data, size_t size,
                                const OrtSessionOptions* options) {
  return create_session(env, array_of(static_cast<const std::byte*>(data), size, "the model"),
                        options);
}

/// Times the latest run's inputs again, and names the trace. Empty if no profile was asked for.
std::string end_profiling(LoadedModel& model) {
  if (!model.profiling.exchange(false)) return "";
  const std::lock_guard lock(model.profile_mutex);
  const std::optional<Feeds> feeds = std::exchange(model.profiled_feeds, std::nullopt);
  save_chrome_trace(model.trace,
                    feeds ? model.session.profile(*feeds, kProfiledRuns) : std::vector<StepInfo>());
  return model.trace;
}

void add_creation(OrtApi& api) {
  api.CreateSession = checked(
      [](const OrtEnv& env, std::string_view path, const OrtSessionOptions* options,
         OrtSession*& out) { out = create_session(env, std::filesystem::path(path), options); });
  api.CreateSessionWithPrepackedWeightsContainer =
      checked([](const OrtEnv& env, std::string_view path, const OrtSessionOptions* options,
                 OrtPrepackedWeightsContainer*, OrtSession*& out) {
        out = create_session(env, std::filesystem::path(path), options);
      });
  api.CreateSessionFromArray =
      checked([](const OrtEnv& env, const void* data, size_t size, const OrtSessionOptions* options,
                 OrtSession*& out) { out = session_from_memory(env, data, size, options); });
  api.CreateSessionFromArrayWithPrepackedWeightsContainer =
      checked([](const OrtEnv& env, const void* data, size_t size, const OrtSessionOptions* options,
                 OrtPrepackedWeightsContainer*,
                 OrtSession*& out) { out = session_from_memory(env, data, size, options); });
  api.ReleaseSession = release;

  api.SessionGetProfilingStartTimeNs = checked(
      [](const OrtSession& session, uint64_t& out) { out = session.profile_start_nanoseconds; });
  api.SessionEndProfiling = checked([](OrtSession& session, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, end_profiling(*session.model)).release();
  });
}

/// The calls about a model's inputs, or the same ones about its outputs.
template <std::vector<TensorSpec> LoadedModel::*kSpecs>
struct Ports {
  static const TensorSpec& at(const OrtSession& session, size_t index) {
    const std::vector<TensorSpec>& specs = (*session.model).*kSpecs;
    if (index >= specs.size()) {
      refuse(ORT_INVALID_ARGUMENT, "index {} is not below {}", index, specs.size());
    }
    return specs[index];
  }

  static auto count() {
    return checked(
        [](const OrtSession& session, size_t& out) { out = ((*session.model).*kSpecs).size(); });
  }
  static auto name() {
    return checked(
        [](const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) {
          out = copy_text(allocator, at(session, index).name).release();
        });
  }
  static auto type() {
    return checked([](const OrtSession& session, size_t index, OrtTypeInfo*& out) {
      out = new OrtTypeInfo{{at(session, index)}};
    });
  }
};

void add_ports(OrtApi& api) {
  using Inputs = Ports<&LoadedModel::inputs>;
  using Outputs = Ports<&LoadedModel::outputs>;
  api.SessionGetInputCount = Inputs::count();
  api.SessionGetInputName = Inputs::name();
  api.SessionGetInputTypeInfo = Inputs::type();
  api.SessionGetOutputCount = Outputs::count();
  api.SessionGetOutputName = Outputs::name();
  api.SessionGetOutputTypeInfo = Outputs::type();
  // octet takes every initializer for a constant.
  api.SessionGetOverridableInitializerCount =
      checked([](const OrtSession&, size_t& out) { out = 0; });
#if ORT_API_VERSION >= 23
  api.SessionGetMemoryInfoForInputs = api.SessionGetMemoryInfoForOutputs =
      checked([](const OrtSession&, const OrtMemoryInfo** out, size_t count) {
        std::ranges::fill(array_of(out, count, "the array for memory infos"), &cpu_memory());
      });
#endif
}

template <std::string ModelInfo::*kField>
auto text_field() {
  return checked([](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, metadata.info.*kField).release();
  });
}

void add_metadata(OrtApi& api) {
  api.SessionGetModelMetadata = checked([](const OrtSession& session, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{session.model->info, session.model->session.metadata()};
  });
  api.ReleaseModelMetadata = release;
  api.ModelMetadataGetProducerName = text_field<&ModelInfo::producer>();
  api.ModelMetadataGetGraphName = text_field<&ModelInfo::graph_name>();
  api.ModelMetadataGetDomain = text_field<&ModelInfo::domain>();
  api.ModelMetadataGetDescription = text_field<&ModelInfo::description>();
  api.ModelMetadataGetGraphDescription = text_field<&ModelInfo::graph_description>();
  api.ModelMetadataGetVersion =
      checked([](const OrtModelMetadata& metadata, int64_t& out) { out = metadata.info.version; });
  api.ModelMetadataLookupCustomMetadataMap = checked([](const OrtModelMetadata& metadata,
                                                        OrtAllocator& allocator,
                                                        std::string_view key, char*& out) {
    const auto entry = metadata.custom.find(std::string(key));
    out = entry != metadata.custom.end() ? copy_text(allocator, entry->second).release() : nullptr;
  });
  api.ModelMetadataGetCustomMetadataMapKeys = checked(
      [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char**& out, int64_t& count) {
        std::vector<Allocated<char>> keys;
        for (const auto& entry : metadata.custom) keys.push_back(copy_text(allocator, entry.first));
        out = hand_over(keys, allocator);
        count = static_cast<int64_t>(keys.size());
      });
}

}  // namespace

void add_sessions(OrtApi& api) {
  add_creation(api);
  add_ports(api);
  add_metadata(api);
}

}  // namespace octet::ortapi
