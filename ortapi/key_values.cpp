// Maps of strings. Their calls return no status, so they could not be refused.

#include "objects.h"

#if ORT_API_VERSION >= 22

struct OrtKeyValuePairs {
  octet::ortapi::Config entries;
  /// The entries' strings, as the arrays that callers borrow.
  std::vector<const char*> keys = {};
  std::vector<const char*> values = {};

  void list() {
    keys.clear();
    values.clear();
    for (const auto& entry : entries) {
      keys.push_back(entry.first.c_str());
      values.push_back(entry.second.c_str());
    }
  }
};

void octet::ortapi::add_key_values(OrtApi& api) {
  api.CreateKeyValuePairs = [](OrtKeyValuePairs** out) {
    if (out != nullptr) *out = new OrtKeyValuePairs;
  };
  api.ReleaseKeyValuePairs = release;
  api.AddKeyValuePair = [](OrtKeyValuePairs* pairs, const char* key, const char* value) {
    if (pairs == nullptr || key == nullptr || value == nullptr) return;
    pairs->entries[key] = value;
    pairs->list();
  };
  api.RemoveKeyValuePair = [](OrtKeyValuePairs* pairs, const char* key) {
    if (pairs == nullptr || key == nullptr) return;
    pairs->entries.erase(key);
    pairs->list();
  };
  api.GetKeyValue = [](const OrtKeyValuePairs* pairs, const char* key) {
    return pairs != nullptr ? look_up(pairs->entries, key) : nullptr;
  };
  api.GetKeyValuePairs = [](const OrtKeyValuePairs* pairs, const char* const** keys,
                            const char* const** values, size_t* count) {
    if (pairs == nullptr || keys == nullptr || values == nullptr || count == nullptr) return;
    *keys = pairs->keys.data();
    *values = pairs->values.data();
    *count = pairs->keys.size();
  };
#if ORT_API_VERSION >= 23
  api.GetSessionOptionsConfigEntries =
      checked([](const OrtSessionOptions& options, OrtKeyValuePairs*& out) {
        auto pairs = std::make_unique<OrtKeyValuePairs>(OrtKeyValuePairs{options.config});
        pairs->list();
        out = pairs.release();
      });
#endif
}

#endif
