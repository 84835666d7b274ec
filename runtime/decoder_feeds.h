#pragma once

// Samples for a language model that give only a prompt's tokens.

#include <octet/session.h>

#include <span>
#include <string>

namespace octet {

/// If the model is a decoder with a cache, its one input that follows from no other: the tokens.
/// Otherwise null.
const TensorSpec* decoder_tokens(std::span<const TensorSpec> inputs);

/// If the feeds have such a model's tokens and none of its cache, adds the inputs that they lack:
/// an empty cache, a mask of ones, positions from 0, and false for `use_cache_branch`.
void complete_decoder_feeds(std::span<const TensorSpec> inputs, Feeds& feeds);

}  // namespace octet
