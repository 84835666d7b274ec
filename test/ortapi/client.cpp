// A program on ONNX Runtime's C++ header, linked against ONNX Runtime. It prints what it sees, and
// test/python/test_ortapi.py compares that with what it prints on octet.
//
// Usage: client SCENE, in a folder with that test's models.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <iterator>
#include <map>
#include <numeric>
#include <thread>

// Releases keep its header in different folders.
extern "C" OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*, int);

namespace {

using Dims = std::vector<int64_t>;

template <typename T>
std::ostream& operator<<(std::ostream& stream, const std::vector<T>& items) {
  stream << "[ ";
  for (const T& item : items) stream << item << ' ';
  return stream << ']';
}

std::ostream& operator<<(std::ostream& stream, const Ort::Value& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const float* data = value.GetTensorData<float>();
  return stream << info.GetElementType() << ' ' << info.GetShape() << ' '
                << std::vector(data, data + info.GetElementCount());
}

void say(const auto&... words) {
  ((std::cout << words << ' '), ...);
  std::cout << '\n';
}

/// ONNX Runtime's releases give some mistakes different codes, and those are not shown.
void say_code(const char* what, const std::function<void()>& work, bool show_code = true) {
  try {
    work();
    say(what, "succeeds");
  } catch (const Ort::Exception& error) {
    say(what, "fails", show_code ? error.GetOrtErrorCode() : ORT_FAIL);
    std::cerr << error.what() << '\n';
  }
}

template <typename T>
Ort::Value view(std::vector<T>& data, const Dims& dims) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(memory, data.data(), data.size(), dims.data(), dims.size());
}

std::string bytes_of(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

Ort::SessionOptions two_threads() {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2);
  return options;
}

/// model.onnx, with inputs for a batch.
struct Dense {
  static constexpr std::array kInputs = {"ids", "x"};  // Not the model's order.
  static constexpr std::array kOutputs = {"total", "y"};

  explicit Dense(int64_t batch) : x(batch * 4), ids(batch) {
    std::iota(x.begin(), x.end(), -2.5f);
    std::iota(ids.begin(), ids.end(), 0);
    inputs.push_back(view(ids, {batch}));
    inputs.push_back(view(x, {batch, 4}));
  }

  std::vector<Ort::Value> run(Ort::Session& session, const Ort::RunOptions& options = {}) const {
    return session.Run(options, kInputs.data(), inputs.data(), 2, kOutputs.data(), 2);
  }

  std::vector<float> x;
  std::vector<int64_t> ids;
  std::vector<Ort::Value> inputs;
};

void describe(const Ort::Session& session) {
  const Ort::AllocatorWithDefaultOptions allocator;
  const auto port = [](const Ort::AllocatedStringPtr& name, const Ort::TypeInfo& type) {
    const auto info = type.GetTensorTypeAndShapeInfo();
    std::vector<const char*> symbols(info.GetDimensionsCount());
    info.GetSymbolicDimensions(symbols.data(), symbols.size());
    say(name.get(), type.GetONNXType(), info.GetElementType(), info.GetShape(), symbols);
  };
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    port(session.GetInputNameAllocated(i, allocator), session.GetInputTypeInfo(i));
  }
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    port(session.GetOutputNameAllocated(i, allocator), session.GetOutputTypeInfo(i));
  }
  say("overridable", session.GetOverridableInitializerCount());

  const Ort::ModelMetadata about = session.GetModelMetadata();
  say(about.GetProducerNameAllocated(allocator).get(), about.GetGraphNameAllocated(allocator).get(),
      about.GetDomainAllocated(allocator).get(), about.GetDescriptionAllocated(allocator).get(),
      about.GetGraphDescriptionAllocated(allocator).get(), about.GetVersion());
  std::map<std::string, std::string> custom;
  for (const auto& key : about.GetCustomMetadataMapKeysAllocated(allocator)) {
    custom[key.get()] = about.LookupCustomMetadataMapAllocated(key.get(), allocator).get();
  }
  for (const auto& entry : custom) say(entry.first, entry.second);
  say("absent key", !about.LookupCustomMetadataMapAllocated("absent", allocator));
}

void loading() {
  const Ort::Env env;
  describe(Ort::Session(env, "model.onnx", two_threads()));
  describe(Ort::Session(env, "cache.onnx", Ort::SessionOptions(nullptr)));

  std::string bytes = bytes_of("model.onnx");
  Ort::Session session(env, bytes.data(), bytes.size(), two_threads());
  std::ranges::fill(bytes, 0);
  describe(session);
  say(Dense(1).run(session)[1]);
  const std::vector<std::string> providers = Ort::GetAvailableProviders();
  say(providers.back());
}

void running() {
  const Ort::Env env;
  std::vector<Ort::Value> kept;
  {
    Ort::Session session(env, "model.onnx", two_threads());
    for (const int64_t batch : {2, 5, 0, 2}) {
      for (Ort::Value& output : Dense(batch).run(session)) kept.push_back(std::move(output));
    }

    Dense call(2);
    std::vector<float> y(6, -1);
    std::array<Ort::Value, 2> outputs = {Ort::Value(nullptr), view(y, {2, 3})};
    for (int round = 0; round < 2; ++round) {
      call.x[0] += 10;  // A value is a view, so the run sees this.
      session.Run({}, call.kInputs.data(), call.inputs.data(), 2, call.kOutputs.data(),
                  outputs.data(), 2);
      say("given", y, outputs[1].GetTensorData<float>() == y.data(), "returned", outputs[0]);
    }
    say("one",
        session.Run({}, call.kInputs.data(), call.inputs.data(), 2, &call.kOutputs[1], 1)[0]);

    std::vector<float> totals(4);
    std::vector<std::jthread> callers;
    for (size_t i = 0; i < totals.size(); ++i) {
      callers.emplace_back([&, i] { totals[i] = Dense(i + 1).run(session)[0].At<float>({}); });
    }
    callers.clear();
    say("at once", totals);
  }
  for (const Ort::Value& output : kept) say("after the session", output);
}

/// A program's own allocator, which counts.
struct Counting : OrtAllocator {
  Counting() : OrtAllocator{} {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* self, size_t bytes) {
      ++static_cast<Counting*>(self)->live;
      return malloc(bytes);
    };
    Free = [](OrtAllocator* self, void* data) {
      --static_cast<Counting*>(self)->live;
      free(data);
    };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const Counting*>(self)->memory;
    };
  }

  Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  int live = 0;
};

void memory() {
  const Ort::Env env;
  const auto show = [](const auto& info) {
    say(info.GetAllocatorName(), info.GetAllocatorType(), info.GetDeviceId(), info.GetMemoryType(),
        info.GetDeviceType());
  };
  Ort::AllocatorWithDefaultOptions usual;
  show(usual.GetInfo());
  const Ort::MemoryInfo named("Cpu", OrtDeviceAllocator, 0, OrtMemTypeDefault);
  show(named);
  show(Ort::MemoryInfo("Cuda", OrtDeviceAllocator, 1, OrtMemTypeDefault));
  say("equal", named == usual.GetInfo(),
      named == Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU));
  OrtAllocator* raw = usual;
  void* block = raw->Alloc(raw, 100);
  say("aligned", reinterpret_cast<uintptr_t>(block) % 64 == 0);
  raw->Free(raw, block);

  const Ort::Session session(env, "model.onnx", two_threads());
  Ort::Allocator sessions(session, named);
  const Dims dims = {2, 3};
  Ort::Value value = Ort::Value::CreateTensor<float>(sessions, dims.data(), dims.size());
  std::iota(value.GetTensorMutableData<float>(), value.GetTensorMutableData<float>() + 6, 0.5f);
  say(value, value.At<float>({1, 1}), value.IsTensor(), value.HasValue(), value.IsSparseTensor(),
      value.GetTypeInfo().GetONNXType(), value.GetTensorMemoryInfo().GetAllocatorName());
  say_code("outside", [&] { value.At<float>({2, 0}); });

  Counting counting;
  {
    const auto own = Ort::Value::CreateTensor<int64_t>(&counting, dims.data(), dims.size());
    const auto name = session.GetInputNameAllocated(0, &counting);
    say("live", counting.live);
  }
  say("live", counting.live);
}

void binding() {
  const Ort::Env env;
  Ort::Session session(env, "model.onnx", two_threads());
  Ort::IoBinding bound(session);
  Dense call(2);
  std::vector<float> y(6);
  bound.BindInput("x", Dense(3).inputs[1]);  // Replaced before it is read.
  bound.BindInput("x", call.inputs[1]);
  bound.BindInput("ids", call.inputs[0]);
  bound.BindOutput("y", view(y, {2, 3}));
  bound.BindOutput("total", Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
  for (int round = 0; round < 2; ++round) {
    call.x[5] += 3;
    bound.SynchronizeInputs();
    session.Run({}, bound);
    bound.SynchronizeOutputs();
    const std::vector<Ort::Value> values = bound.GetOutputValues();
    say(bound.GetOutputNames(), y, values[0].GetTensorData<float>() == y.data(), values[1]);
  }
  bound.ClearBoundInputs();
  say_code(
      "no inputs", [&] { session.Run({}, bound); }, false);
  bound.ClearBoundOutputs();
  say(bound.GetOutputNames(), bound.GetOutputValues().size());

  // A cache whose past and present are the same memory, and a state that is read while it is made.
  Ort::Session decoder(env, "cache.onnx", two_threads());
  std::vector<float> cache(6), row = {1, 2}, state = {1, 3}, factor = {2};
  std::vector<int64_t> place = {0};
  Ort::IoBinding step(decoder);
  step.BindInput("past", view(cache, {3, 2}));
  step.BindOutput("present", view(cache, {3, 2}));
  step.BindInput("state", view(state, {1, 2}));
  step.BindOutput("next", view(state, {1, 2}));
  step.BindInput("factor", view(factor, {1}));  // The model declares a scalar.
  step.BindInput("row", view(row, {1, 2}));
  step.BindInput("place", view(place, {1, 1}));
  for (; place[0] < 3; ++place[0], row[0] += 2) {
    decoder.Run({}, step);
    say(cache, state);
  }
}

/// The calls that came after 1.20, where the header has them.
void later_calls() {
#if ORT_API_VERSION >= 24
  const OrtApi& api = Ort::GetApi();
  const Ort::Env env;
  Ort::KeyValuePairs pairs;
  for (const char* key : {"b", "a", "c", "a"}) pairs.Add(key, key);
  pairs.Remove("c");
  say(pairs.GetKeyValuePairs().size(), pairs.GetValue("a"), pairs.GetValue("c") == nullptr);

  Ort::SessionOptions options = two_threads();
  options.AddConfigEntry("key", "value");
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(api.GetSessionOptionsConfigEntries(options, &entries));
  say(Ort::KeyValuePairs(entries).GetValue("key"));
  Ort::RunOptions run;
  run.AddConfigEntry("key", "for a run");
  say(run.GetConfigEntry("key"), run.GetConfigEntry("absent") == nullptr);

  const Ort::Session session(env, "model.onnx", options);
  say(session.GetMemoryInfoForOutputs().at(1).GetDeviceType(),
      session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().HasShape());
  options.SetLoadCancellationFlag(true);
  say_code("cancelled", [&] { Ort::Session(env, "model.onnx", options).GetInputCount(); });

  Counting counting;
  {
    const Dims dims = {2, 3};
    const auto value =
        Ort::Value::CreateTensor(&counting, counting.Alloc(&counting, 48), 48, dims.data(), 2,
                                 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
    ONNXTensorElementDataType type = {};
    const int64_t* shape = nullptr;
    size_t rank = 0;
    Ort::ThrowOnError(api.GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
    say(type, Dims(shape, shape + rank), value.GetTensorSizeInBytes(), "live", counting.live);
  }
  say("live", counting.live);
#endif
}

void asynchronous() {
  const Ort::Env env;
  Ort::Session session(env, "model.onnx", two_threads());
  struct Pending {
    Dense call;
    std::array<const char*, 2> names = Dense::kOutputs;
    std::array<Ort::Value, 2> outputs = {Ort::Value(nullptr), Ort::Value(nullptr)};
    std::promise<Dims> done = {};
    std::thread::id caller = std::this_thread::get_id();
  };
  std::array<Pending, 3> runs = {Pending{Dense(3)}, Pending{Dense(1), {"total", "absent"}},
                                 Pending{Dense(2)}};
  const auto finish = [](void* data, OrtValue**, size_t count, OrtStatus* given) {
    Pending& run = *static_cast<Pending*>(data);
    const Ort::Status status(given);
    run.done.set_value({status.IsOK() ? ORT_OK : status.GetErrorCode(), static_cast<int64_t>(count),
                        run.caller != std::this_thread::get_id()});
  };
  const Ort::RunOptions options;
  for (Pending& run : runs) {
    session.RunAsync(options, run.call.kInputs.data(), run.call.inputs.data(), 2, run.names.data(),
                     run.outputs.data(), 2, finish, &run);
  }
  for (Pending& run : runs) {
    say("code, outputs, on another thread", run.done.get_future().get());
    if (run.outputs[1] != nullptr) say(run.outputs[0], run.outputs[1]);
  }
  session = Ort::Session(nullptr);  // Waits for the callbacks to return.
}

void options() {
  Ort::ThreadingOptions threading;
  threading.SetGlobalIntraOpNumThreads(2).SetGlobalInterOpNumThreads(1).SetGlobalSpinControl(0);
  Ort::Env env(threading);
  env.DisableTelemetryEvents().UpdateEnvWithCustomLogLevel(ORT_LOGGING_LEVEL_FATAL);
  const Ort::ArenaCfg arena(0, -1, -1, -1);
  env.CreateAndRegisterAllocator(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                 arena);

  Ort::SessionOptions first;
  first.DisablePerSessionThreads().DisableMemPattern().DisableCpuMemArena().SetLogId("first");
  first.SetGraphOptimizationLevel(ORT_DISABLE_ALL).SetExecutionMode(ORT_SEQUENTIAL);
  first.AddConfigEntry("session.use_env_allocators", "1");
  Ort::SessionOptions second = first.Clone();
  second.AddConfigEntry("session.intra_op.allow_spinning", "0");
  second.SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  say(first.HasConfigEntry("session.intra_op.allow_spinning"),
      second.GetConfigEntry("session.intra_op.allow_spinning"),
      second.GetConfigEntry("session.use_env_allocators"));
  Ort::ThrowOnError(OrtSessionOptionsAppendExecutionProvider_CPU(first, 1));
  Ort::Session session(Ort::Env(), "model.onnx", first);  // A second handle to the same one.

  Ort::RunOptions run;
  run.SetRunTag("tag").SetRunLogSeverityLevel(4).SetRunLogVerbosityLevel(1);
  run.AddConfigEntry("disable_synchronize_execution_providers", "1");
  say(run.GetRunTag(), run.GetRunLogSeverityLevel(), run.GetRunLogVerbosityLevel());
  run.SetTerminate();
  say_code("terminated", [&] { Dense(2).run(session, run); });
  run.UnsetTerminate();
  say(Dense(2).run(session, run)[1]);

  Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(second, "batch", 3));
  Ort::Session fixed(env, "model.onnx", second);
  say(fixed.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape(), Dense(3).run(fixed)[1]);
  say_code("another batch", [&] { Dense(2).run(fixed); });
}

void mistakes() {
  const Ort::Env env(ORT_LOGGING_LEVEL_FATAL);
  say_code("no file", [&] { Ort::Session(env, "absent.onnx", two_threads()).GetInputCount(); });
  say_code("no model",
           [&] { Ort::Session(env, "not a model", 11, two_threads()).GetInputCount(); });
  const std::string bytes = bytes_of("model.onnx");
  for (const size_t size : {size_t{0}, bytes.size() / 3, bytes.size() / 2, bytes.size() - 1}) {
    say_code(
        "cut short", [&] { Ort::Session(env, bytes.data(), size, two_threads()).GetInputCount(); },
        size > 0);
  }
  say_code("no global threads", [&] {
    Ort::SessionOptions options;
    options.DisablePerSessionThreads();
    Ort::Session(env, "model.onnx", options).GetInputCount();
  });

  Ort::Session session(env, "model.onnx", two_threads());
  const auto spoiled = [&](const char* what, const std::function<void(Dense&)>& spoil) {
    Dense call(2);
    spoil(call);
    say_code(what, [&] { call.run(session); });
  };
  spoiled("type", [](Dense& call) { call.inputs[0] = view(call.x, {2}); });
  spoiled("rank", [](Dense& call) { call.inputs[1] = view(call.x, {8}); });
  spoiled("size", [](Dense& call) { call.inputs[1] = view(call.x, {4, 2}); });
  spoiled("index", [](Dense& call) { call.ids[1] = 99; });

  Dense call(2);
  const std::array<const char*, 2> wrong = {"ids", "z"};
  const auto run = [&](const char* const* inputs, const char* const* outputs) {
    session.Run({}, inputs, call.inputs.data(), 2, outputs, 1);
  };
  say_code("input's name", [&] { run(wrong.data(), call.kOutputs.data()); });
  say_code("output's name", [&] { run(call.kInputs.data(), &wrong[1]); });
  say_code("too little memory", [&] { view(call.x, {3, 3}); });
  say_code("negative dimension", [&] { view(call.x, {-1, 4}); });
  std::vector<float> small(3);
  Ort::Value output = view(small, {1, 3});
  say_code(
      "output's shape",
      [&] {
        session.Run({}, call.kInputs.data(), call.inputs.data(), 2, &call.kOutputs[1], &output, 1);
      },
      false);
  say("untouched", small, "and still works", call.run(session)[0]);
}

/// Only octet reads the entry.
void padding() {
  const Ort::Env env;
  Ort::SessionOptions options = two_threads();
  options.AddConfigEntry("octet.skip_padding", "1");
  Ort::Session session(env, "encoder.onnx", options);
  std::vector<int64_t> ids = {2, 3, 0}, mask = {1, 1, 0}, types(3);
  const std::array inputs = {view(ids, {1, 3}), view(mask, {1, 3}), view(types, {1, 3})};
  const std::array names = {"input_ids", "attention_mask", "token_type_ids"};
  const auto name = session.GetOutputNameAllocated(0, Ort::AllocatorWithDefaultOptions());
  const char* output = name.get();
  say(session.Run({}, names.data(), inputs.data(), 3, &output, 1)[0]);
  const Ort::Session other(env, "model.onnx", options);
}

void profiling() {
  const Ort::Env env(
      ORT_LOGGING_LEVEL_INFO, "program",
      [](void*, OrtLoggingLevel, const char*, const char* id, const char*, const char* message) {
        std::cerr << id << ": " << message << '\n';
      },
      nullptr);
  Ort::SessionOptions options = two_threads();
  options.EnableProfiling("trace").SetOptimizedModelFilePath("saved.onnx");
  Ort::Session session(env, "model.onnx", options);
  Dense(2).run(session);
  say(session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get());
}

}  // namespace

int main(int, char** argv) {
  const std::map<std::string, void (*)()> scenes = {
      {"loading", loading},        {"running", running},   {"memory", memory},
      {"binding", binding},        {"options", options},   {"asynchronous", asynchronous},
      {"padding", padding},        {"mistakes", mistakes}, {"profiling", profiling},
      {"later_calls", later_calls}};
  say(Ort::GetBuildInfoString());
  scenes.at(argv[1])();
}
