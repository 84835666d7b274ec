// A plugin for qemu that counts the instructions of a program with one thread, and prints their
// number to the standard error when it ends.

#include <octet/export.h>

#include <cinttypes>
#include <cstdio>

// The few calls of qemu's plugin interface that are used. Debian 12 has no header for it.
extern "C" {
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*)(uint64_t, void* block));
void qemu_plugin_register_vcpu_tb_exec_cb(void* block, void (*)(unsigned, void* data), int flags,
                                          void* data);
void qemu_plugin_register_atexit_cb(uint64_t plugin, void (*)(uint64_t, void*), void* data);
size_t qemu_plugin_tb_n_insns(const void* block);

OCTET_API int qemu_plugin_version = 1;  // That of qemu 7 and 8.

OCTET_API int qemu_plugin_install(uint64_t plugin, const void* /*info*/, int /*count*/,
                                  char** /*arguments*/) {
  static uint64_t total = 0;
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, [](uint64_t, void* block) {
    qemu_plugin_register_vcpu_tb_exec_cb(
        block, [](unsigned, void* count) { total += reinterpret_cast<uintptr_t>(count); }, 0,
        reinterpret_cast<void*>(qemu_plugin_tb_n_insns(block)));
  });
  qemu_plugin_register_atexit_cb(
      plugin, [](uint64_t, void*) { std::fprintf(stderr, "\n%" PRIu64 "\n", total); }, nullptr);
  return 0;
}
}
