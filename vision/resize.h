#pragma once

#include <octet/vision.h>

#include <cstdint>

#include "vision/geometry.h"
#include "vision/row_kernels.h"

namespace octet::vision {

/// Given the kept rows from the top, counted from 0, with `kPixelValues` bytes for each pixel.
using RowSink = std::function<void(int64_t y, const uint8_t* pixels)>;

const RowKernels& best_row_kernels();

/// Resizes a `completed` frame to Pillow's exact bytes, or OpenCV's. Only the kept part is
/// computed, and only the rows that it needs are read.
void resize(const Frame& frame, const Geometry& geometry, ResizeFilter filter,
            const RowKernels& kernels, const RowSink& sink);

}  // namespace octet::vision
