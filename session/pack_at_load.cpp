#include "session/pack_at_load.h"

#include <algorithm>
#include <map>

#include "ops/passes/editor.h"
#include "ops/passes/pack_blocks.h"
#include "providers/panels.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/platform/huge_pages.h"

namespace octet {
namespace {

/// Smaller matrices are not worth a node.
constexpr size_t kLeastBytes = 64 << 10;
/// The allocator keeps what is freed, and the panels are mapped apart from it, so it is told this
/// often.
constexpr size_t kTrimBytes = 8 << 20;

class Packer {
 public:
  explicit Packer(const Target& target) : target_(target) {}

  void run(Graph& graph) {
    rewrite(graph, [&](Editor& editor, Node& node) {
      if (const size_t bytes = blocks_.pack(editor, node)) return count_freed(bytes);
      if (!has_bodies(node)) return pack(editor, node);

      ++depth_;
      edit_bodies(node, [&](Graph& body) { run(body); });
      if (--depth_ == 0) shared_.clear();
    });
  }

  bool packed_any() const { return packed_any_; }

 private:
  struct Shared {
    Tensor matrix;
    Node reader;
    StoredPanels panels;
  };

  static bool read_alike(const Node& a, const Node& b) {
    return a.op_type == b.op_type &&
           a.attributes.integer("group", 1) == b.attributes.integer("group", 1) &&
           a.attributes.integer("transB", 0) == b.attributes.integer("transB", 0) &&
           a.attributes.real("alpha", 1) == b.attributes.real("alpha", 1);
  }

  std::optional<StoredPanels> panels_for(const Node& node, const Tensor& matrix) {
    const auto found = shared_.find(matrix.data());
    if (found != shared_.end() && found->second.matrix.shape() == matrix.shape() &&
        read_alike(found->second.reader, node)) {
      return found->second.panels;
    }
    std::optional<StoredPanels> panels = pack_for_fp32(target_, node, matrix);
    if (!panels) panels = pack_for_int8(target_, node, matrix);
    if (panels && depth_ > 0) shared_.insert({matrix.data(), {matrix, node, *panels}});
    return panels;
  }

  void pack(Editor& editor, const Node& node) {
    const ValueId value = node.input(1);
    const Tensor matrix = editor.constant(value);
    if (matrix.shape().size() != (node.is("Conv") ? 3 : 2) || matrix.size_bytes() < kLeastBytes ||
        editor.exposed(value))
      return;
    const auto is_alike = [&](const Editor::Consumer& other) {
      return other.input == 1 && read_alike(*other.node, node);
    };
    if (!std::ranges::all_of(editor.consumers(value), is_alike)) return;
    std::optional<StoredPanels> panels = panels_for(node, matrix);
    if (!panels) return;
    const ValueId unpacked = editor.add_value(value, "unpacked");
    editor.add(panels->layout.node(
        editor.add_constant(value, "panels", std::move(panels->elements)), unpacked));
    editor.redirect(value, unpacked);
    count_freed(matrix.size_bytes());
  }

  void count_freed(size_t bytes) {
    packed_any_ = true;
    if ((freed_ += bytes) < kTrimBytes) return;
    release_free_heap();
    freed_ = 0;
  }

  const Target& target_;
  BlockPacker blocks_;
  int depth_ = 0;
  std::map<const void*, Shared> shared_;  ///< By address: the bodies of a node often share weights.
  size_t freed_ = 0;
  bool packed_any_ = false;
};

}  // namespace

void pack_at_load(Graph& graph, const Target& target) {
  Packer packer(target);
  packer.run(graph);
  if (packer.packed_any()) release_free_heap();
}

}  // namespace octet
