#pragma once

// The proof that an encoder's results do not depend on tokens that are left out.
//
// It follows the tokens from the embeddings on. Each node must treat every token by itself, or be
// part of an attention, or pool in a way that ignores the padding. The proof rests on two things
// that are checked later: that values have the shapes that their `TokenAxes` imply, for each new
// shape, and that each attention's bias hides the tokens that are left out, in each run.

#include <vector>

#include "ops/passes/shape_table.h"
#include "ops/passes/token_axes.h"

namespace octet {

/// How leaving tokens out affects a value.
struct Flow {
  enum class Kind {
    Untouched,  ///< It does not depend on the tokens' elements.
    Pooled,     ///< It does, and all of it is known.
    Tokens,     ///< The elements of the tokens that are left out are unknown.
  };

  Kind kind = Kind::Untouched;
  TokenAxes axes = {};
  /// It is known to be 0 for the keys that are left out; or, without keys, wherever the mask is 0.
  bool zero_at_padding = false;
  /// For scores: the nodes that have masked them. On scores of 0, they give the attention's bias.
  std::vector<const Node*> masking = {};

  bool is_untouched() const { return kind == Kind::Untouched; }
  bool has_tokens() const { return kind == Kind::Tokens; }
};

struct TokenFlow {
  const Flow& operator[](ValueId value) const { return values[index_of(value) + 1]; }

  std::vector<Flow> values;  ///< `ValueId::None` first.
  std::vector<const Node*> softmaxes;
  /// The positions that pooling reads whatever the mask says; negative ones count from the end.
  std::vector<int64_t> positions;
};

/// `shapes` is for any inputs with more than one token. The result points into the graph. Throws
/// an error that names the first node for which the proof fails.
TokenFlow trace_tokens(const Graph& graph, const ShapeTable& shapes, ValueId mask);

}  // namespace octet
