#include "vision/frame.h"

#include "runtime/fail.h"

namespace octet::vision {
namespace {

void check_stride(std::ptrdiff_t stride, int64_t row_bytes) {
  if (stride > -row_bytes && stride < row_bytes) {
    fail(ErrorCode::InvalidArgument, "the frame's rows have {} bytes, but its stride is only {}",
         row_bytes, stride);
  }
}

}  // namespace

PixelLayout layout_of(PixelFormat format) {
  switch (format) {
    case PixelFormat::Rgb: return {3, {0, 1, 2}};
    case PixelFormat::Bgr: return {3, {2, 1, 0}};
    case PixelFormat::Rgba: return {4, {0, 1, 2}};
    case PixelFormat::Bgra: return {4, {2, 1, 0}};
    case PixelFormat::Gray:
    case PixelFormat::Nv12:
    case PixelFormat::Nv12Bt709: return {1, {0, 0, 0}};
  }
  fail(ErrorCode::InvalidArgument, "{} is not a pixel format", static_cast<int>(format));
}

Frame completed(Frame frame) {
  const auto [height, width] = frame.size;
  if (frame.data == nullptr) fail(ErrorCode::InvalidArgument, "the frame's data is null");
  if (height < 1 || width < 1) {
    fail(ErrorCode::InvalidArgument, "a frame of {}x{} has no pixels", height, width);
  }
  const int64_t row_bytes = int64_t{width} * layout_of(frame.format).bytes;
  if (frame.stride == 0) frame.stride = row_bytes;
  check_stride(frame.stride, row_bytes);
  if (!is_nv12(frame.format)) return frame;

  if (height % 2 != 0 || width % 2 != 0) {
    fail(ErrorCode::InvalidArgument, "an NV12 frame has even sides, not {}x{}", height, width);
  }
  if (frame.chroma == nullptr) {
    frame.chroma = static_cast<const uint8_t*>(frame.data) + height * frame.stride;
  }
  if (frame.chroma_stride == 0) frame.chroma_stride = frame.stride;
  check_stride(frame.chroma_stride, row_bytes);
  return frame;
}

}  // namespace octet::vision
