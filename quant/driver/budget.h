#pragma once

// Returning layers to float, those that buy most accuracy for their time first: as many as a budget
// needs, or a few for the quality floor. Both mark them in `target`.

#include "quant/driver/search.h"

namespace octet::quant {

/// Returns how the result stands against the budget, which it misses only with every layer in
/// float. `fitting` are the items that the candidate's corrections learnt from, if it has any.
Shortfall meet_budget(Candidate& candidate, Target& target, const AccuracyBudget& budget,
                      const Judge& judge, std::span<const Tensors> fitting,
                      const EngineFactory& engines);

/// For a candidate of `search` that misses the floor. It gives up at most half of the time that
/// int8 saves, and nothing unless that reaches the floor or halves the error.
void approach_floor(Candidate& candidate, Target& target, const SearchData& data,
                    const OutputKinds& kinds, const EngineFactory& engines);

}  // namespace octet::quant
