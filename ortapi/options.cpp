// The options of sessions and of runs.

#include <algorithm>

#include "objects.h"

namespace octet::ortapi {
namespace {

/// ONNX Runtime's own keys only tune it, or do something that fails by itself here.
void add_config_entry(OrtSessionOptions& options, std::string_view key, std::string_view value) {
  if (key == "octet.skip_padding") {
    if (value != "0" && value != "1") {
      refuse(ORT_INVALID_ARGUMENT, "{} must be \"0\" or \"1\", not \"{}\"", key, value);
    }
    options.session.skip_padding = value == "1";
  } else if (key.empty() || key.starts_with("octet.")) {
    refuse(ORT_INVALID_ARGUMENT, "no config entry is named '{}'; octet's own is octet.skip_padding",
           key);
  }
  options.config[std::string(key)] = value;
}

/// `size` is the buffer's, and becomes the value's with its null. With no buffer, that is all.
void get_config_entry(const OrtSessionOptions& options, std::string_view key, char* buffer,
                      size_t& size) {
  const auto entry = options.config.find(key);
  if (entry == options.config.end()) {
    refuse(ORT_INVALID_ARGUMENT, "the config entry '{}' was not set", key);
  }
  const size_t room = std::exchange(size, entry->second.size() + 1);
  if (buffer == nullptr) return;
  if (room < size) refuse(ORT_INVALID_ARGUMENT, "'{}' takes {} bytes, not {}", key, size, room);
  std::copy_n(entry->second.c_str(), size, buffer);
}

void add_config(OrtApi& api) {
  api.AddSessionConfigEntry =
      checked([](OrtSessionOptions& options, std::string_view key, std::string_view value) {
        add_config_entry(options, key, value);
      });
  api.HasSessionConfigEntry = checked([](const OrtSessionOptions& options, std::string_view key,
                                         int& out) { out = options.config.contains(key); });
  api.GetSessionConfigEntry =
      checked([](const OrtSessionOptions& options, std::string_view key, char* buffer,
                 size_t& size) { get_config_entry(options, key, buffer, size); });
}

void add_logging(OrtApi& api) {
  api.SetSessionLogId = checked(
      [](OrtSessionOptions& options, std::string_view id) { options.log_id = std::string(id); });
  api.SetSessionLogSeverityLevel = checked([](OrtSessionOptions& options, int severity) {
    options.least_severity = severity < 0 ? std::nullopt : std::optional(severity);
  });
  api.SetUserLoggingFunction =
      checked([](OrtSessionOptions& options, OrtLoggingFunction function, void* parameter) {
        options.log_function = function;
        options.log_parameter = parameter;
      });
  api.SetSessionLogVerbosityLevel = Accepted();
  api.EnableProfiling = checked([](OrtSessionOptions& options, std::string_view prefix) {
    options.profile_prefix = std::string(prefix);
  });
  api.DisableProfiling =
      checked([](OrtSessionOptions& options) { options.profile_prefix.reset(); });
}

void add_tuning(OrtApi& api) {
  // Even with its optimizations off, ONNX Runtime uses fast kernels; so does octet at any level.
  api.SetSessionGraphOptimizationLevel = Accepted();
  api.SetSessionExecutionMode = Accepted();
  api.SetInterOpNumThreads = Accepted();
  api.EnableMemPattern = Accepted();
  api.DisableMemPattern = Accepted();
  api.EnableCpuMemArena = Accepted();
  api.DisableCpuMemArena = Accepted();
  api.SetDeterministicCompute = Accepted();
  api.SessionOptionsSetCustomCreateThreadFn = Accepted();
  api.SessionOptionsSetCustomThreadCreationOptions = Accepted();
  api.SessionOptionsSetCustomJoinThreadFn = Accepted();
  api.SetEpDynamicOptions = Accepted();
#if ORT_API_VERSION >= 22
  api.SessionOptionsSetEpSelectionPolicy = Accepted();  // Every policy falls back to the CPU.
#endif
}

void add_session_options(OrtApi& api) {
  api.CreateSessionOptions = checked([](OrtSessionOptions*& out) { out = new OrtSessionOptions; });
  api.CloneSessionOptions = checked([](const OrtSessionOptions& options, OrtSessionOptions*& out) {
    out = new OrtSessionOptions(options);
  });
  api.ReleaseSessionOptions = release;
  api.SetIntraOpNumThreads = checked([](OrtSessionOptions& options, int threads) {
    options.session.threads = std::max(threads, 0);
  });
  api.DisablePerSessionThreads =
      checked([](OrtSessionOptions& options) { options.uses_global_threads = true; });
  api.AddFreeDimensionOverrideByName =
      checked([](OrtSessionOptions& options, std::string_view name, int64_t size) {
        if (name.empty() || size < 0) {
          refuse(ORT_INVALID_ARGUMENT, "a dimension named '{}' cannot be set to {}", name, size);
        }
        options.dimensions[std::string(name)] = size;
      });
  api.SetOptimizedModelFilePath = checked(
      [](OrtSessionOptions& options, std::string_view path) { options.optimized_file = path; });
  api.SessionOptionsAppendExecutionProvider =
      checked([](OrtSessionOptions&, std::string_view name, const char* const*, const char* const*,
                 size_t) { require_cpu_provider(name); });
#if ORT_API_VERSION >= 22
  api.SessionOptionsSetLoadCancellationFlag =
      checked([](OrtSessionOptions& options, bool cancel) { *options.load_cancelled = cancel; });
#endif
}

void add_run_options(OrtApi& api) {
  api.CreateRunOptions = checked([](OrtRunOptions*& out) { out = new OrtRunOptions; });
  api.ReleaseRunOptions = release;
  api.RunOptionsSetTerminate = checked([](OrtRunOptions& options) { *options.terminate = true; });
  api.RunOptionsUnsetTerminate =
      checked([](OrtRunOptions& options) { *options.terminate = false; });

  // The rest are only kept, to be read back.
  api.RunOptionsSetRunLogVerbosityLevel =
      checked([](OrtRunOptions& options, int level) { options.verbosity = level; });
  api.RunOptionsGetRunLogVerbosityLevel =
      checked([](const OrtRunOptions& options, int& out) { out = options.verbosity; });
  api.RunOptionsSetRunLogSeverityLevel =
      checked([](OrtRunOptions& options, int level) { options.severity = level; });
  api.RunOptionsGetRunLogSeverityLevel =
      checked([](const OrtRunOptions& options, int& out) { out = options.severity; });
  api.RunOptionsSetRunTag = checked([](OrtRunOptions& options, const char* tag) {
    if (tag != nullptr) options.tag = tag;
  });
  api.RunOptionsGetRunTag =
      checked([](const OrtRunOptions& options, const char*& out) { out = options.tag.c_str(); });
  api.AddRunConfigEntry =
      checked([](OrtRunOptions& options, std::string_view key, std::string_view value) {
        options.config[std::string(key)] = value;
      });
#if ORT_API_VERSION >= 23
  api.GetRunConfigEntry = [](const OrtRunOptions* options, const char* key) noexcept {
    return options != nullptr ? look_up(options->config, key) : nullptr;
  };
#endif
}

}  // namespace

void add_options(OrtApi& api) {
  add_session_options(api);
  add_config(api);
  add_logging(api);
  add_tuning(api);
  add_run_options(api);
}

}  // namespace octet::ortapi
