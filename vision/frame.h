#pragma once

#include <octet/vision.h>

#include "vision/row_kernels.h"

namespace octet::vision {

inline bool is_nv12(PixelFormat format) {
  return format == PixelFormat::Nv12 || format == PixelFormat::Nv12Bt709;
}

/// For NV12, that of its luma.
PixelLayout layout_of(PixelFormat format);

/// The frame with its strides and its second plane filled in. Throws unless it makes sense.
Frame completed(Frame frame);

}  // namespace octet::vision
