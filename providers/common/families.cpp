#include "providers/common/families.h"

namespace octet {

bool Family::takes(const Node& node) const {
  return types.empty() ||
         (node.domain.empty() && types.find(" " + node.op_type + " ") != std::string_view::npos);
}

Offer offer_to_families(std::span<const Family> families, ClaimContext& context, NodeId id) {
  Offer offer = Declined{};
  for (const Family& family : families) {
    if (!family.takes(context.graph()[id])) continue;
    offer = family.offer(context, id);
    if (std::holds_alternative<Claim>(offer)) break;
  }
  return offer;
}

}  // namespace octet
