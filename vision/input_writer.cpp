#include "vision/input_writer.h"

#include <algorithm>
#include <cstring>

#include "runtime/half.h"
#include "vision/row_kernels.h"

namespace octet::vision {
namespace {

/// With Pillow's fixed-point ITU-R 601 weights.
int brightness(const uint8_t* rgb) {
  return (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
}

template <typename T>
class TypedWriter final : public InputWriter {
 public:
  TypedWriter(const Preprocessing& recipe, const Geometry& geometry, std::byte* input)
      : input_(reinterpret_cast<T*>(input)),
        geometry_(geometry),
        channels_(recipe.channels),
        is_planar_(recipe.layout == ImageLayout::Nchw || channels_ == ImageChannels::Gray),
        area_(geometry.rows.crop * geometry.columns.crop) {
    for (int channel = 0; channel < 3; ++channel) {
      for (int byte = 0; byte < 256; ++byte) {
        const float value = static_cast<float>(byte) / recipe.divisor - recipe.mean[channel];
        tables_[channel][byte] = T(kIsRaw ? static_cast<float>(byte) : value / recipe.std[channel]);
      }
    }
    write_padding(recipe.fill);
  }

  void write_row(int64_t y, const uint8_t* pixels) override {
    write(start_of(y), pixels, geometry_.columns.count());
  }

 private:
  static constexpr bool kIsRaw = std::is_same_v<T, uint8_t>;

  /// The place in the input, in pixels, of a kept row.
  int64_t start_of(int64_t y) const {
    return (geometry_.rows.margin() + y) * geometry_.columns.crop + geometry_.columns.margin();
  }

  void write_padding(const std::array<uint8_t, 3>& colour) {
    int64_t place = 0;
    for (int64_t y = 0; y < geometry_.rows.count(); ++y) {
      fill(place, start_of(y) - place, colour);
      place = start_of(y) + geometry_.columns.count();
    }
    fill(place, area_ - place, colour);
  }

  void fill(int64_t place, int64_t count, const std::array<uint8_t, 3>& colour) {
    if (count == 0) return;
    write(place, std::array<uint8_t, kPixelValues>{colour[0], colour[1], colour[2]}.data(), 1);
    if (is_planar_) {
      for (int plane = 0; plane < (channels_ == ImageChannels::Gray ? 1 : 3); ++plane) {
        T* values = input_ + plane * area_ + place;
        std::fill_n(values, count, T(values[0]));
      }
      return;
    }
    T* values = input_ + 3 * place;
    for (int64_t done = 1; done < count; done *= 2) {
      std::copy_n(values, 3 * std::min(done, count - done), values + 3 * done);
    }
  }

  void write(int64_t place, const uint8_t* pixels, int64_t count) {
    if (channels_ == ImageChannels::Gray) {
      for (int64_t x = 0; x < count; ++x) {
        input_[place + x] = tables_[0][brightness(pixels + kPixelValues * x)];
      }
    } else if (channels_ == ImageChannels::Bgr) {
      write_colours<2, 0>(place, pixels, count);
    } else {
      write_colours<0, 2>(place, pixels, count);
    }
  }

  /// The input's first and last channels are these values of a pixel.
  template <int kFirst, int kLast>
  void write_colours(int64_t place, const uint8_t* __restrict pixels, int64_t count) {
    const auto value = [&](int64_t x, int channel, int source) {
      const uint8_t byte = pixels[kPixelValues * x + source];
      if constexpr (kIsRaw) {
        return byte;
      } else {
        return tables_[channel][byte];
      }
    };
    const auto write_each = [&](T* __restrict to, int64_t pixel_step, int64_t channel_step) {
      for (int64_t x = 0; x < count; ++x, to += pixel_step) {
        to[0] = value(x, 0, kFirst);
        to[channel_step] = value(x, 1, 1);
        to[2 * channel_step] = value(x, 2, kLast);
      }
    };
    is_planar_ ? write_each(input_ + place, 1, area_) : write_each(input_ + 3 * place, 3, 1);
  }

  T* input_;
  Geometry geometry_;
  ImageChannels channels_;
  bool is_planar_;
  int64_t area_;
  /// The input's value for each byte of each channel.
  std::array<std::array<T, 256>, 3> tables_;
};

}  // namespace

std::unique_ptr<InputWriter> make_input_writer(const Preprocessing& recipe,
                                               const Geometry& geometry, std::byte* input) {
  switch (recipe.type) {
    case DataType::Float16: return std::make_unique<TypedWriter<Float16>>(recipe, geometry, input);
    case DataType::Float64: return std::make_unique<TypedWriter<double>>(recipe, geometry, input);
    case DataType::UInt8: return std::make_unique<TypedWriter<uint8_t>>(recipe, geometry, input);
    default: return std::make_unique<TypedWriter<float>>(recipe, geometry, input);
  }
}

}  // namespace octet::vision
