// The library's exported functions, and the tables that they lead to. Every slot of a table starts
// as a refusal that names it.

#include <octet/system.h>

#include <array>
#include <cstddef>
#include <cstdio>

#include "objects.h"
#include "onnxruntime_slots.h"

namespace octet::ortapi {
namespace {

/// Bindings copy their own release's whole table, which may be longer than the header's.
constexpr size_t kLaterSlots = 128;

/// A string as a template's argument.
template <size_t kSize>
struct Name {
  char text[kSize] = {};

  constexpr Name(const char (&literal)[kSize]) {
    for (size_t i = 0; i < kSize; ++i) text[i] = literal[i];
  }
};

/// Slots that return no status do nothing, and give zero, null or "". Nearly all are for objects
/// that only a refused call could have made.
template <Name kName, typename Result, typename... Arguments>
Result refusal(Arguments...) noexcept {
  if constexpr (std::is_same_v<Result, OrtStatus*>) {
    return not_implemented(kName.text);
  } else if constexpr (std::is_same_v<Result, const char*>) {
    return "";
  } else {
    return Result();
  }
}

template <Name kName, typename Result, typename... Arguments, bool kNoexcept>
void fill_with_refusal(Result (*&slot)(Arguments...) noexcept(kNoexcept)) {
  slot = refusal<kName, Result, Arguments...>;
}

OrtStatus* refuse_later_slot(size_t index) noexcept {
  return status_of([&] {
    refuse(ORT_NOT_IMPLEMENTED,
           "slot {} of the table, added after ONNX Runtime 1.{}, is not "
           "implemented",
           index, ORT_API_VERSION);
  });
}

template <size_t kIndex>
OrtStatus* later_slot() noexcept {
  return refuse_later_slot(kIndex);
}

template <typename Api>
struct Table {
  static constexpr size_t kSlots = sizeof(Api) / sizeof(void*);

  Api api = {};
  std::array<Slot<>, kLaterSlots> later = later_slots(std::make_index_sequence<kLaterSlots>());

  template <size_t... kIndices>
  static constexpr std::array<Slot<>, kLaterSlots> later_slots(std::index_sequence<kIndices...>) {
    return {later_slot<kSlots + kIndices>...};
  }
};

/// One table for each `Api`, which `fill` makes on the first call.
template <typename Api>
const Api* table(void (*fill)(Api&)) {
  static Table<Api> made;
  [[maybe_unused]] static const bool filled = (fill(made.api), true);
  return &made.api;
}

#define OCTET_REFUSE(name) fill_with_refusal<#name>(api.name);
#define OCTET_REFUSING_TABLE(Api) \
  []() noexcept { return table<Api>([](Api& api) { OCTET_SLOTS_OF_##Api(OCTET_REFUSE) }); }

const char* build_info() {
  static const std::string& text = *new std::string(fmt::format(
      "ORT Build Info: this is octet {}, not ONNX Runtime. It offers the C API of ONNX Runtime up "
      "to 1.{}, and was built with the header of 1.{}.",
      version(), OCTET_NEWEST_RELEASE, ORT_API_VERSION));
  return text.c_str();
}

void fill_main_table(OrtApi& api) {
  OCTET_SLOTS_OF_OrtApi(OCTET_REFUSE);
  // Bindings take these for granted. GetTrainingApi stays null, as in ONNX Runtime's usual builds.
#if ORT_API_VERSION >= 22
  api.GetModelEditorApi = OCTET_REFUSING_TABLE(OrtModelEditorApi);
  api.GetCompileApi = OCTET_REFUSING_TABLE(OrtCompileApi);
  api.GetEpApi = OCTET_REFUSING_TABLE(OrtEpApi);
  add_key_values(api);
#endif
#if ORT_API_VERSION >= 24
  api.GetInteropApi = OCTET_REFUSING_TABLE(OrtInteropApi);
#endif
  api.GetBuildInfoString = build_info;
  add_statuses(api);
  add_environments(api);
  add_options(api);
  add_memory(api);
  add_values(api);
  add_sessions(api);
  add_runs(api);
}

/// A table only grows at its end, so one serves every version.
const OrtApi* get_api(uint32_t version) noexcept {
  if (version >= 1 && version <= OCTET_NEWEST_RELEASE) return table<OrtApi>(fill_main_table);
  std::fprintf(stderr,
               "octet: version %u of ONNX Runtime's C API was asked for, but only 1 to %d "
               "are offered\n",
               version, OCTET_NEWEST_RELEASE);
  return nullptr;
}

OrtStatus* append_provider(const char* name) noexcept {
  return status_of([&] { require_cpu_provider(name); });
}

}  // namespace
}  // namespace octet::ortapi

using octet::ortapi::append_provider;

extern "C" {

OCTET_API const OrtApiBase* OrtGetApiBase() noexcept {
  // Bindings parse the version as ONNX Runtime's, and compare it with their own.
  static constexpr OrtApiBase kBase = {octet::ortapi::get_api,
                                       []() noexcept { return OCTET_NEWEST_VERSION; }};
  return &kBase;
}

OCTET_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*,
                                                                  int) noexcept {
  return append_provider("CPU");
}

// A program that was linked against a build with these must still start, and can then fall back.
OCTET_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions*,
                                                                   int) noexcept {
  return append_provider("CUDA");
}

OCTET_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions*,
                                                                       int) noexcept {
  return append_provider("TensorRT");
}

OCTET_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_Dnnl(OrtSessionOptions*,
                                                                   int) noexcept {
  return append_provider("Dnnl");
}

}  // extern "C"
