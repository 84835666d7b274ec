#include "ops/common/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/half.h"

namespace octet {
namespace {

// A bool is read as a byte, since a file or a caller may hold any value in one.
struct Flag {
  uint8_t byte;
};

template <typename Byte>
struct Nibble {
  Byte byte;
};

template <typename Function>
void with_stored_type(DataType type, Function&& function) {
  switch (type) {
    case DataType::Float32: return function(float{});
    case DataType::Float64: return function(double{});
    case DataType::Float16: return function(Float16{});
    case DataType::BFloat16: return function(BFloat16{});
    case DataType::Bool: return function(Flag{});
    case DataType::UInt4: return function(Nibble<uint8_t>{});
    case DataType::Int4: return function(Nibble<int8_t>{});
    case DataType::UInt8: return function(uint8_t{});
    case DataType::Int8: return function(int8_t{});
    case DataType::UInt16: return function(uint16_t{});
    case DataType::Int16: return function(int16_t{});
    case DataType::UInt32: return function(uint32_t{});
    case DataType::Int32: return function(int32_t{});
    case DataType::UInt64: return function(uint64_t{});
    case DataType::Int64: return function(int64_t{});
    case DataType::Undefined: return;
  }
}

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <typename To, typename From>
To convert(From value) {
  if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<From, Flag>) {
    return value.byte != 0 ? 1 : 0;
  } else if constexpr (!std::is_arithmetic_v<From>) {
    return static_cast<To>(value.byte);
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return Flag{value != 0};
  } else if constexpr (!std::is_arithmetic_v<To>) {
    using Byte = decltype(To::byte);
    return To{static_cast<Byte>(static_cast<Byte>((convert<int64_t>(value) & 15) << 4) >> 4)};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if constexpr (Limits::digits < std::numeric_limits<From>::digits) {
      return static_cast<To>(std::min<From>(std::max<From>(value, Limits::min()), Limits::max()));
    }
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

template <typename Wide>
void read_run(const Tensor& tensor, int64_t first, int64_t step, int64_t count, Wide* values) {
  with_stored_type(tensor.type(), [&]<typename T>(T) {
    const T* from = static_cast<const T*>(tensor.data()) + first;
    for (int64_t i = 0; i < count; ++i) values[i] = convert<Wide>(from[i * step]);
  });
}

template <typename Wide>
void write_run(Tensor& tensor, int64_t first, int64_t count, const Wide* values) {
  with_stored_type(tensor.type(), [&]<typename T>(T) {
    T* to = static_cast<T*>(tensor.data()) + first;
    for (int64_t i = 0; i < count; ++i) to[i] = convert<T>(values[i]);
  });
}

template void read_run(const Tensor&, int64_t, int64_t, int64_t, float*);
template void read_run(const Tensor&, int64_t, int64_t, int64_t, double*);
template void read_run(const Tensor&, int64_t, int64_t, int64_t, int64_t*);
template void read_run(const Tensor&, int64_t, int64_t, int64_t, uint64_t*);
template void write_run(Tensor&, int64_t, int64_t, const float*);
template void write_run(Tensor&, int64_t, int64_t, const double*);
template void write_run(Tensor&, int64_t, int64_t, const int64_t*);
template void write_run(Tensor&, int64_t, int64_t, const uint64_t*);

void convert_elements(const Tensor& from, Tensor& to) {
  if (from.type() == to.type()) {
    if (to.size() > 0) std::memmove(to.data(), from.data(), to.size_bytes());
    return;
  }
  if (to.type() == DataType::Float32) {
    return read_run(from, 0, 1, count_of(to), to.values<float>().data());
  }
  if (from.type() == DataType::Float32) {
    return write_run(to, 0, count_of(to), from.values<float>().data());
  }
  with_wide_type(from.type(), [&]<typename Wide>(Wide) {
    Wide values[kChunk];
    for (int64_t first = 0; first < count_of(to); first += kChunk) {
      const int64_t count = std::min(kChunk, count_of(to) - first);
      read_run(from, first, 1, count, values);
      write_run(to, first, count, values);
    }
  });
}

void fill_elements(Tensor& tensor, double value) {
  with_stored_type(tensor.type(), [&]<typename T>(T) {
    std::fill_n(static_cast<T*>(tensor.data()), tensor.size(), convert<T>(value));
  });
}

}  // namespace octet
