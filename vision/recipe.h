#pragma once

#include <octet/vision.h>

namespace octet::vision {

/// Recipes come from downloaded models, so the memory that one can ask for is bounded.
constexpr int kMaxSide = 8192;
constexpr int64_t kMaxInputPixels = int64_t{kMaxSide} * kMaxSide;

/// Throws, naming the field, unless each side is from 1 to `kMaxSide`.
void check_size(std::string_view field, ImageSize size);

/// Throws, naming the field, unless the recipe makes sense.
void check_recipe(const Preprocessing& recipe);

/// Tells `warn`, if there is one, each message as "<context>: <message>".
RecipeWarning warning_within(const std::string& context, const RecipeWarning& warn);

}  // namespace octet::vision
