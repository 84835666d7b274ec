#include "providers/provider.h"

namespace octet {

Offer offer_to_int8(ClaimContext& /*context*/, NodeId /*node*/) {
  return Declined{"it has no int8 kernel"};
}

}  // namespace octet
