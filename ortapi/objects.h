#pragma once

// What stands behind the handles that several files use.

#include <octet/model_info.h>
#include <octet/session.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "async_queue.h"
#include "calls.h"

namespace octet::ortapi {

using Config = std::map<std::string, std::string, std::less<>>;

/// Null if there is no such entry.
inline const char* look_up(const Config& config, const char* key) {
  const auto entry = key != nullptr ? config.find(key) : config.end();
  return entry != config.end() ? entry->second.c_str() : nullptr;
}

/// Set from any thread, and shared by an object's copies and the work that it started.
using Flag = std::shared_ptr<std::atomic<bool>>;

struct Logger {
  OrtLoggingFunction function = nullptr;  ///< Without one, messages go to standard error.
  void* parameter = nullptr;
  int least_severity = ORT_LOGGING_LEVEL_WARNING;
  std::string id;

  void log(OrtLoggingLevel severity, const std::string& message) const;
};

/// A session, as the runs that are still waiting share it.
struct LoadedModel {
  Session session;
  ModelInfo info;
  /// The session's, with the sizes that the options gave to named dimensions.
  std::vector<TensorSpec> inputs = session.inputs();
  std::vector<TensorSpec> outputs = session.outputs();
  bool has_overrides = false;
  std::map<std::string, size_t, std::less<>> output_places = {};

  /// While profiling: the trace's file, and copies of the latest run's inputs.
  std::atomic<bool> profiling = false;
  std::string trace = {};
  std::mutex profile_mutex = {};
  std::optional<Feeds> profiled_feeds = {};
};

}  // namespace octet::ortapi

struct OrtEnv {
  /// There is one in a process, which lives until every handle to it is released.
  int handles = 0;
  octet::ortapi::Logger logger;
  std::atomic<int> least_severity = logger.least_severity;
  std::shared_ptr<octet::ThreadPool> thread_pool = nullptr;
};

struct OrtSessionOptions {
  octet::SessionOptions session;
  bool uses_global_threads = false;
  octet::ortapi::Config config;
  std::map<std::string, int64_t> dimensions;
  std::optional<std::string> profile_prefix;
  std::string optimized_file;  ///< Only to warn that it is not written.
  octet::ortapi::Flag load_cancelled = std::make_shared<std::atomic<bool>>(false);
  /// Each takes the place of the environment's, if it is set.
  OrtLoggingFunction log_function = nullptr;
  void* log_parameter = nullptr;
  std::optional<int> least_severity;
  std::optional<std::string> log_id;
};

struct OrtRunOptions {
  octet::ortapi::Flag terminate = std::make_shared<std::atomic<bool>>(false);
  octet::ortapi::Config config;
  std::string tag;
  int severity = -1;
  int verbosity = 0;
};

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory_type = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_CPU;

  bool operator==(const OrtMemoryInfo&) const = default;
};

struct OrtValue {
  octet::Tensor tensor;  ///< Undefined for a bound output that no run has made yet.
  OrtMemoryInfo memory = {};
};

struct OrtTensorTypeAndShapeInfo {
  octet::TensorSpec spec;
};

/// Always a tensor's.
struct OrtTypeInfo {
  OrtTensorTypeAndShapeInfo tensor;
};

struct OrtSession {
  std::shared_ptr<octet::ortapi::LoadedModel> model;
  uint64_t profile_start_nanoseconds = 0;
  octet::ortapi::AsyncQueue queue = {};
};

namespace octet::ortapi {

/// The default allocator's.
const OrtMemoryInfo& cpu_memory();
void require_cpu(const OrtMemoryInfo& memory);

/// Memory from the caller's allocator, which goes back there unless it is released to the caller.
struct FreeTo {
  OrtAllocator* allocator;

  void operator()(void* memory) const { allocator->Free(allocator, memory); }
};
template <typename T>
using Allocated = std::unique_ptr<T, FreeTo>;

/// Null for no bytes. Throws if the allocator has none.
void* allocate_bytes(OrtAllocator& allocator, size_t bytes);

template <typename T>
Allocated<T> allocate(OrtAllocator& allocator, size_t count) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some arrays do hold pointers.
  return {static_cast<T*>(allocate_bytes(allocator, count * sizeof(T))), {&allocator}};
}

/// Gives the owners' objects up to the caller, in an array from its allocator.
template <typename T, typename Deleter>
T** hand_over(std::vector<std::unique_ptr<T, Deleter>>& owners, OrtAllocator& allocator) {
  T** array = allocate<T*>(allocator, owners.size()).release();
  for (size_t i = 0; i < owners.size(); ++i) array[i] = owners[i].release();
  return array;
}

/// With a null at its end.
Allocated<char> copy_text(OrtAllocator& allocator, std::string_view text);

/// Throws for a type that octet lacks, or lays out otherwise than ONNX Runtime does.
void require_shared_layout(DataType type);

/// Accepts the CPU's provider, and throws for any other.
void require_cpu_provider(std::string_view name);

}  // namespace octet::ortapi
