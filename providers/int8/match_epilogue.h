#pragma once

// Fuses what follows a product into its `Epilogue`.

#include "ops/patterns/match_epilogue.h"
#include "providers/int8/epilogue.h"
#include "providers/int8/qdq_edges.h"

namespace octet::int8 {

/// What a product's int32 sums mean, by output channel: `(sum + bias) * scale + shift`.
struct SumMeaning {
  std::vector<int64_t> bias;
  /// How far from 0 a sum can be before `bias` is added.
  std::vector<int64_t> reach;
  ChannelAffine affine;

  explicit SumMeaning(const Channels& channels)
      : bias(channels.count), reach(channels.count), affine(channels) {}
};

struct MatchedEpilogue {
  Epilogue epilogue;
  ValueId residual = ValueId::None;
  ValueId factors = ValueId::None;  ///< As in `FinishArgs`.
  /// One float that scales `Epilogue::multipliers`, or one for each channel in their place.
  ValueId late_multipliers = ValueId::None;
  ValueId row_scales = ValueId::None;
};

/// For a product with a float output, where the cursor is.
MatchedEpilogue match_epilogue(Cursor& cursor, SumMeaning meaning);

/// For one with an int32 output, which a dynamically quantized graph goes on to cast and scale.
/// `row_scales` are those of its input, if that was quantized row by row.
MatchedEpilogue match_integer_epilogue(const ClaimContext& context, Cursor& cursor,
                                       SumMeaning meaning, ValueId row_scales = ValueId::None);

/// The parameters of `a + b`, or of `a - b`; empty if the scales are too far apart to round.
std::optional<AddParameters> add_parameters(const Scaling& a, const Scaling& b, bool subtract,
                                            const Sink& sink);

}  // namespace octet::int8
