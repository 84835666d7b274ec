#pragma once

#include <span>
#include <string_view>

#include "providers/provider.h"

namespace octet {

/// A row of a provider's table: a function that is offered some types of node.
struct Family {
  /// Standard operators, each between spaces; empty for any.
  std::string_view types;
  Offer (*offer)(ClaimContext&, NodeId);

  bool takes(const Node& node) const;
};

/// The first claim that the families make, tried in order; or else the last reason for declining.
Offer offer_to_families(std::span<const Family> families, ClaimContext& context, NodeId id);

}  // namespace octet
