#pragma once

#include <octet/vision.h>

namespace octet::vision {

/// Throws, naming the field, unless the recipe makes sense. Recipes come from downloaded models,
/// so this also bounds the memory that one can ask for.
void check_recipe(const Preprocessing& recipe);

}  // namespace octet::vision
