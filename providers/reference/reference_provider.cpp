// The provider of last resort: each node runs on its `OpDef`'s reference kernel.

#include "providers/common/reference_kernel.h"
#include "providers/movement/alias.h"

namespace octet {

Claim claim_for_reference(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (std::optional<Claim> alias = claim_alias(context, id, node.input(0), node.output())) {
    return std::move(*alias);
  }
  Claim claim = claim_reference_kernel(context, node);
  claim.nodes = {id};
  claim.kernel_name = "reference";
  return claim;
}

}  // namespace octet
