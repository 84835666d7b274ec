#pragma once

// Where a detector keeps its boxes, scores and labels, and how they are coded.

#include <optional>
#include <span>
#include <vector>

#include "quant/measure/origin.h"
#include "quant/measure/table.h"

namespace octet::quant {

struct InputSize {
  int64_t height = 0;
  int64_t width = 0;
};

/// Of the first input that is shaped like an image; zeros if there is none.
InputSize image_size(std::span<const Tensor> inputs);

/// Some adjacent columns of an output that has a row for each box.
struct Columns {
  size_t output = 0;
  bool transposed = false;  ///< Whether a row runs along axis 1 of three, rather than the last.
  int64_t first = 0;
  int64_t count = 1;

  /// The whole output as so many rows, if it has that many and these columns.
  std::optional<Table> table(std::span<const Tensor> outputs, int64_t rows) const;
};

enum class BoxCoding {
  Corners,        ///< Left, top, right, bottom.
  Centres,        ///< The centre, then the size.
  CellOffsets,    ///< The centre from a grid cell's corner, then the size's logarithm; in cells.
  CellDistances,  ///< From a grid cell's corner to each side; in cells.
  Indices,        ///< NonMaxSuppression's own result: image, class and the number of a box.
};

enum class ScoreCoding { Probabilities, SigmoidLogits, SoftmaxLogits };

/// The place of a row on the grid of a head that does not decode its own boxes.
struct Cell {
  float x = 0;
  float y = 0;
  float stride = 1;
};

/// Of an output of that shape with so many rows in all.
int64_t rows_per_image(const Shape& boxes, int64_t rows);

/// Of the usual grids over such an image, the one with so many rows. Empty if there is none.
std::vector<Cell> grid_cells(InputSize image, int64_t rows);

struct DetectionHead {
  Columns boxes;
  int64_t width = 4;  ///< All the columns of the output that holds the boxes.
  BoxCoding coding = BoxCoding::Corners;
  bool in_pixels = true;  ///< Or else in shares of the image.

  std::optional<Columns> scores = std::nullopt;  ///< One for each class, or just one.
  ScoreCoding score_coding = ScoreCoding::Probabilities;
  int64_t background = -1;                           ///< The class that means no object.
  std::optional<Columns> objectness = std::nullopt;  ///< A factor of every class's score.
  std::optional<Columns> labels = std::nullopt;
  std::vector<Columns> extras = {};  ///< Such as landmarks.

  bool suppressed = false;  ///< The model has dropped weak and overlapping boxes itself.
  bool ranked = false;      ///< A row need not be the same box in two models.

  /// Every output that it reads, whole and once.
  std::vector<Columns> parts() const;
};

/// One run of a float model.
struct Example {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  std::span<const Origin> origins;
};

/// Looks among the outputs marked in `usable`. With `insist`, the user has said that there are
/// boxes, so less evidence will do.
std::vector<DetectionHead> find_heads(const Example& example, std::vector<bool> usable,
                                      bool insist);

}  // namespace octet::quant
