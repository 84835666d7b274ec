// The JPEGs that stb_image cannot read.

#include <csetjmp>
#include <cstdio>  // jpeglib.h uses FILE and size_t without declaring them.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "runtime/fail.h"
#include "vision/image_file.h"

namespace octet::vision {
namespace {

/// libjpeg carries on after damage, with a warning and made-up pixels. These warnings lose none:
/// a file that ends before its pixels do gets another as well.
bool is_harmless(int warning) {
  return warning == JWRN_EXTRANEOUS_DATA || warning == JWRN_JFIF_MAJOR ||
         warning == JWRN_NOT_SEQUENTIAL || warning == JWRN_JPEG_EOF;
}

class Decompressor {
 public:
  Decompressor() {
    state.err = jpeg_std_error(&errors_);
    state.client_data = this;
    errors_.error_exit = escape;
    errors_.emit_message = [](j_common_ptr common, int level) {
      if (level < 0 && !is_harmless(common->err->msg_code)) escape(common);
    };
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&state); }

  /// Throws if libjpeg fails in `calls`, which is left by a jump and so may own nothing.
  template <typename Calls>
  void guarded(const Calls& calls) {
    if (setjmp(exit_) == 0) return calls();
    char reason[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state), reason);
    fail(ErrorCode::InvalidArgument, "the JPEG is damaged, truncated or of a rare kind ({})",
         reason);
  }

  jpeg_decompress_struct state = {};

 private:
  [[noreturn]] static void escape(j_common_ptr common) {
    std::longjmp(static_cast<Decompressor*>(common->client_data)->exit_, 1);
  }

  jpeg_error_mgr errors_ = {};
  std::jmp_buf exit_ = {};
};

/// As Pillow and stb_image do, takes the inks to be stored inverted.
void cmyk_to_rgb(const uint8_t* cmyk, uint8_t* rgb, size_t pixels) {
  for (size_t i = 0; i < pixels; ++i, cmyk += 4) {
    for (int ink = 0; ink < 3; ++ink) *rgb++ = (cmyk[ink] * cmyk[3] + 127) / 255;
  }
}

}  // namespace

Tensor decode_with_libjpeg(std::string_view file, int64_t max_pixels) {
  Decompressor jpeg;
  jpeg_decompress_struct& state = jpeg.state;
  jpeg.guarded([&] {
    jpeg_create_decompress(&state);
    jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&state, TRUE);
  });
  const size_t width = state.image_width;
  check_pixel_count(state.image_width, state.image_height, max_pixels);
  const bool has_inks = state.num_components == 4;
  state.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;

  Tensor image(DataType::UInt8, {state.image_height, state.image_width, 3});
  uint8_t* rgb = image.values<uint8_t>().data();
  std::vector<uint8_t> inks(has_inks ? width * 4 : 0);
  jpeg.guarded([&] {
    jpeg_start_decompress(&state);
    for (size_t y = 0; y < state.output_height; ++y) {
      JSAMPROW row = has_inks ? inks.data() : rgb + y * width * 3;
      jpeg_read_scanlines(&state, &row, 1);
      if (has_inks) cmyk_to_rgb(row, rgb + y * width * 3, width);
    }
  });
  return image;
}

}  // namespace octet::vision
