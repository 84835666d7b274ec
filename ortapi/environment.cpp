// The environment, with its logger and its threads, and the list of providers.

#include <algorithm>
#include <cstdio>

#include "objects.h"

struct OrtThreadingOptions {
  int threads = 0;
};

namespace octet::ortapi {
namespace {

// Neither has a destructor to run: bindings release their environment while the process exits.
std::mutex environment_mutex;
OrtEnv* environment = nullptr;

/// As in ONNX Runtime, the arguments count only if there is no environment yet.
OrtEnv* acquire_environment(OrtLoggingFunction function, void* parameter, int severity,
                            const char* id, const OrtThreadingOptions* threading) {
  const std::lock_guard lock(environment_mutex);
  if (environment == nullptr) {
    environment =
        new OrtEnv{.logger = {function, parameter, severity, id != nullptr ? id : ""},
                   .thread_pool = threading ? make_thread_pool(threading->threads) : nullptr};
  }
  ++environment->handles;
  return environment;
}

void release_environment(OrtEnv* handle) {
  const std::lock_guard lock(environment_mutex);
  if (handle != nullptr && handle == environment && --environment->handles == 0) {
    delete std::exchange(environment, nullptr);
  }
}

void add_threading_options(OrtApi& api) {
  api.CreateThreadingOptions =
      checked([](OrtThreadingOptions*& out) { out = new OrtThreadingOptions; });
  api.ReleaseThreadingOptions = release;
  api.SetGlobalIntraOpNumThreads = checked(
      [](OrtThreadingOptions& options, int threads) { options.threads = std::max(threads, 0); });
  api.SetGlobalInterOpNumThreads = Accepted();
  api.SetGlobalSpinControl = Accepted();
  api.SetGlobalDenormalAsZero = Accepted();
  api.SetGlobalIntraOpThreadAffinity = Accepted();
  api.SetGlobalCustomCreateThreadFn = Accepted();
  api.SetGlobalCustomThreadCreationOptions = Accepted();
  api.SetGlobalCustomJoinThreadFn = Accepted();
}

void add_providers(OrtApi& api) {
  api.GetAvailableProviders = checked([](char**& names, int& count) {
    static char name[] = "CPUExecutionProvider";
    static char* list[] = {name};
    names = list;
    count = 1;
  });
  api.ReleaseAvailableProviders = Accepted();
#if ORT_API_VERSION >= 22
  api.GetEpDevices = checked([](const OrtEnv&, const OrtEpDevice* const*& devices, size_t& count) {
    devices = nullptr;
    count = 0;
  });
#endif
}

}  // namespace

void Logger::log(OrtLoggingLevel severity, const std::string& message) const {
  if (severity < least_severity) return;
  if (function != nullptr) {
    function(parameter, severity, "octet", id.c_str(), "", message.c_str());
  } else {
    std::fprintf(stderr, "[%c:octet:%s] %s\n", "VIWEF"[severity], id.c_str(), message.c_str());
  }
}

void require_cpu_provider(std::string_view name) {
  if (name != "CPU" && name != "CPUExecutionProvider") {
    refuse(ORT_NOT_IMPLEMENTED, "the provider '{}' is not available: only the CPU's is", name);
  }
}

void add_environments(OrtApi& api) {
  api.CreateEnv = checked([](OrtLoggingLevel severity, const char* id, OrtEnv*& out) {
    out = acquire_environment(nullptr, nullptr, severity, id, nullptr);
  });
  api.CreateEnvWithCustomLogger = checked(
      [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel severity, const char* id,
         OrtEnv*& out) { out = acquire_environment(function, parameter, severity, id, nullptr); });
  api.CreateEnvWithGlobalThreadPools = checked(
      [](OrtLoggingLevel severity, const char* id, const OrtThreadingOptions& threading,
         OrtEnv*& out) { out = acquire_environment(nullptr, nullptr, severity, id, &threading); });
  api.CreateEnvWithCustomLoggerAndGlobalThreadPools =
      checked([](OrtLoggingFunction function, void* parameter, OrtLoggingLevel severity,
                 const char* id, const OrtThreadingOptions& threading, OrtEnv*& out) {
        out = acquire_environment(function, parameter, severity, id, &threading);
      });
#if ORT_API_VERSION >= 24
  api.CreateEnvWithOptions = checked([](const OrtEnvCreationOptions& given, OrtEnv*& out) {
    out = acquire_environment(given.custom_logging_function, given.custom_logging_param,
                              given.logging_severity_level, given.log_id, given.threading_options);
  });
#endif
  api.ReleaseEnv = release_environment;
  api.UpdateEnvWithCustomLogLevel =
      checked([](OrtEnv& env, OrtLoggingLevel severity) { env.least_severity = severity; });
  api.EnableTelemetryEvents = Accepted();  // octet has none.
  api.DisableTelemetryEvents = Accepted();
  api.SetLanguageProjection = Accepted();
  add_threading_options(api);
  add_providers(api);
}

}  // namespace octet::ortapi
