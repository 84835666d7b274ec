// Descriptions of memory, and allocators.

#include <algorithm>
#include <cstdlib>

#include "objects.h"

/// These two only tune ONNX Runtime's use of memory.
struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

namespace octet::ortapi {
namespace {

void* aligned_bytes(OrtAllocator*, size_t bytes) {
  constexpr size_t kAlignment = 64;
  if (bytes == 0 || bytes > SIZE_MAX - kAlignment) return nullptr;
  return std::aligned_alloc(kAlignment, (bytes + kAlignment - 1) / kAlignment * kAlignment);
}

/// The only one that this library hands out. Callers use its function pointers directly, too.
OrtAllocator* default_allocator() {
  static OrtAllocator allocator = [] {
    OrtAllocator made{};
    made.version = ORT_API_VERSION;
    made.Alloc = made.Reserve = aligned_bytes;
    made.Free = [](OrtAllocator*, void* memory) { std::free(memory); };
    made.Info = [](const OrtAllocator*) { return &cpu_memory(); };
#if ORT_API_VERSION >= 23
    made.GetStats = [](const OrtAllocator*, OrtKeyValuePairs**) noexcept {
      return not_implemented("OrtAllocator's GetStats");
    };
#endif
    return made;
  }();
  return &allocator;
}

void add_memory_info(OrtApi& api) {
  api.CreateCpuMemoryInfo =
      checked([](OrtAllocatorType allocator, OrtMemType memory, OrtMemoryInfo*& out) {
        out = new OrtMemoryInfo{.allocator_type = allocator, .memory_type = memory};
      });
  // Programs describe a GPU's memory before they know that they have one; only using it fails.
  api.CreateMemoryInfo = checked([](std::string_view name, OrtAllocatorType allocator, int id,
                                    OrtMemType memory, OrtMemoryInfo*& out) {
    const bool on_host = name == "Cpu" || name.ends_with("Pinned");
    out = new OrtMemoryInfo{std::string(name), allocator, id, memory,
                            on_host ? OrtMemoryInfoDeviceType_CPU : OrtMemoryInfoDeviceType_GPU};
  });
#if ORT_API_VERSION >= 23
  api.CreateMemoryInfo_V2 =
      checked([](std::string_view name, OrtMemoryInfoDeviceType device, uint32_t, int32_t id,
                 OrtDeviceMemoryType, size_t, OrtAllocatorType allocator, OrtMemoryInfo*& out) {
        out = new OrtMemoryInfo{std::string(name), allocator, id, OrtMemTypeDefault, device};
      });
#endif
  api.ReleaseMemoryInfo = release;
  api.CompareMemoryInfo = checked([](const OrtMemoryInfo& first, const OrtMemoryInfo& second,
                                     int& out) { out = first == second ? 0 : -1; });
  api.MemoryInfoGetName =
      checked([](const OrtMemoryInfo& info, const char*& out) { out = info.name.c_str(); });
  api.MemoryInfoGetId = checked([](const OrtMemoryInfo& info, int& out) { out = info.id; });
  api.MemoryInfoGetMemType =
      checked([](const OrtMemoryInfo& info, OrtMemType& out) { out = info.memory_type; });
  api.MemoryInfoGetType =
      checked([](const OrtMemoryInfo& info, OrtAllocatorType& out) { out = info.allocator_type; });
  api.MemoryInfoGetDeviceType = [](const OrtMemoryInfo* info, OrtMemoryInfoDeviceType* out) {
    if (info != nullptr && out != nullptr) *out = info->device;
  };
}

void add_allocators(OrtApi& api) {
  api.GetAllocatorWithDefaultOptions =
      checked([](OrtAllocator*& out) { out = default_allocator(); });
  api.CreateAllocator =
      checked([](const OrtSession&, const OrtMemoryInfo& info, OrtAllocator*& out) {
        require_cpu(info);
        out = default_allocator();
      });
#if ORT_API_VERSION >= 23
  api.GetSharedAllocator = checked([](OrtEnv&, const OrtMemoryInfo& info, OrtAllocator*& out) {
    out = info.device == OrtMemoryInfoDeviceType_CPU ? default_allocator() : nullptr;
  });
#endif
  api.ReleaseAllocator = [](OrtAllocator*) {};
  api.AllocatorAlloc = checked([](OrtAllocator& allocator, size_t bytes, void*& out) {
    out = allocate_bytes(allocator, bytes);
  });
  api.AllocatorFree =
      checked([](OrtAllocator& allocator, void* memory) { allocator.Free(&allocator, memory); });
  api.AllocatorGetInfo = checked([](const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
    out = allocator.Info(&allocator);
  });
}

/// A session plans its own memory, whatever arenas the program has set up.
void add_arenas(OrtApi& api) {
  api.CreateArenaCfg =
      checked([](size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  api.CreateArenaCfgV2 = checked(
      [](const char* const*, const size_t*, size_t, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  api.ReleaseArenaCfg = release;
  api.CreatePrepackedWeightsContainer =
      checked([](OrtPrepackedWeightsContainer*& out) { out = new OrtPrepackedWeightsContainer; });
  api.ReleasePrepackedWeightsContainer = release;
  api.CreateAndRegisterAllocator = Accepted();
  api.CreateAndRegisterAllocatorV2 = Accepted();
  api.RegisterAllocator = Accepted();
  api.UnregisterAllocator = Accepted();
}

}  // namespace

const OrtMemoryInfo& cpu_memory() {
  static const OrtMemoryInfo& info = *new OrtMemoryInfo;  // Programs use it as they exit.
  return info;
}

void require_cpu(const OrtMemoryInfo& memory) {
  if (memory.device != OrtMemoryInfoDeviceType_CPU) {
    refuse(ORT_NOT_IMPLEMENTED, "the memory of '{}' cannot be used: only the CPU's can",
           memory.name);
  }
}

void* allocate_bytes(OrtAllocator& allocator, size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = allocator.Alloc(&allocator, bytes);
  if (memory == nullptr) refuse(ORT_FAIL, "out of memory: the allocator refused {} bytes", bytes);
  return memory;
}

Allocated<char> copy_text(OrtAllocator& allocator, std::string_view text) {
  Allocated<char> copy = allocate<char>(allocator, text.size() + 1);
  *std::ranges::copy(text, copy.get()).out = '\0';
  return copy;
}

void add_memory(OrtApi& api) {
  add_memory_info(api);
  add_allocators(api);
  add_arenas(api);
}

}  // namespace octet::ortapi
