// Reads the text as each kind of JSON that octet takes, and uses a recipe that it accepts.

#include <octet/vision.h>

#include "quant/calibrate/statistics.h"
#include "quant/common/profile.h"
#include "quant/common/record.h"
#include "test/fuzz/target.h"

namespace {

void apply_recipe(std::string_view text) {
  const octet::Preprocessing recipe = octet::parse_preprocessing(text);
  octet::to_json(recipe);
  const auto is_small = [](octet::ImageSize size) {
    return size.height <= 300 && size.width <= 300;
  };
  if (is_small(recipe.resize) && is_small(recipe.crop)) {
    octet::preprocess(octet::Tensor(octet::DataType::UInt8, {5, 7, 3}), recipe);
  }
}

template <typename Read>
void attempt(const Read& read, std::string_view text) {
  try {
    read(text);
  } catch (const octet::Error&) {
  }
}

}  // namespace

void fuzz(std::string_view bytes) {
  attempt(apply_recipe, bytes);
  attempt(octet::quant::parse_profile, bytes);
  attempt(octet::quant::StatisticsTable::from_json, bytes);
  attempt(octet::quant::Record::from_json, bytes);
}
