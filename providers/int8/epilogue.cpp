#include "providers/int8/epilogue.h"

namespace octet::int8 {
namespace {

template <typename T, typename Untyped>
Rows<T> rows_at(Rows<Untyped> rows, const Block& block) {
  return {static_cast<T*>(rows.data) + block.pixel * rows.stride + block.channel, rows.stride};
}

template <typename T>
const T* from_channel(const std::vector<T>& values, int64_t channel) {
  return values.empty() ? nullptr : values.data() + channel;
}

}  // namespace

SumOutput Destination::bytes_at(int64_t pixel, int64_t channel) const {
  return {multipliers + channel, epilogue.scalars.rounding,
          static_cast<uint8_t*>(output.data) + pixel * output.stride + channel, output.stride,
          epilogue.gate ? epilogue.gate->from_channel(channel) : GateArgs{}};
}

void Destination::finish(const Block& block, Rows<const int32_t> sums,
                         Rows<const int32_t> input_sums) const {
  FinishArgs args = epilogue.scalars;
  args.extent = block.extent;
  args.sums = sums;
  args.bias = late_bias ? late_bias + block.channel : nullptr;
  args.input_sums = input_sums;
  if (input_sums.data) args.weight_zero_points = weight_zero_points + block.channel;
  if (row_zero_points) {
    // This term too is a number of the row's times one of the column's.
    args.input_sums = {row_zero_points + block.pixel, 1};
    args.weight_zero_points = weight_totals + block.channel;
  }
  if (row_scales) args.row_multipliers = row_scales + block.pixel;
  args.multipliers = multipliers + block.channel;
  args.offsets = from_channel(epilogue.offsets, block.channel);
  args.slopes = from_channel(epilogue.slopes, block.channel);
  args.byte_multipliers = from_channel(epilogue.byte_multipliers, block.channel);
  if (epilogue.gate) args.gate = epilogue.gate->from_channel(block.channel);
  if (epilogue.residual == Epilogue::Residual::Float) {
    args.float_residual = rows_at<const float>(residual, block);
  } else if (epilogue.residual == Epilogue::Residual::Byte) {
    args.byte_residual = rows_at<const uint8_t>(residual, block);
  }
  if (factors.data) args.factors = rows_at<const float>(factors, block);
  args.output = output;
  args.output.data = args.type == ResultType::Byte
                         ? static_cast<void*>(rows_at<uint8_t>(output, block).data)
                         : rows_at<int32_t>(output, block).data;
  kernels.finish(args);
}

void Destination::finish_bytes(const Block& block) const {
  const Rows<uint8_t> out = rows_at<uint8_t>(output, block);
  const Rows<const uint8_t> in{out.data, out.stride};
  if (epilogue.table) kernels.map(block.extent, in, out, &*epilogue.table);
  if (epilogue.add) {
    kernels.add(block.extent, in, rows_at<const uint8_t>(residual, block), out, *epilogue.add);
  }
  if (epilogue.table_after_add) kernels.map(block.extent, in, out, &*epilogue.table_after_add);
}

}  // namespace octet::int8
