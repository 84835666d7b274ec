#pragma once

// The sliding window of convolutions and pools, parsed once for inference and every provider.

#include "runtime/graph/graph.h"

namespace octet {

/// Each list has one entry for each spatial axis. `auto_pad` is already resolved into pads.
struct Window {
  Shape input;
  Shape output;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_begin;
  /// As declared. Under `ceil_mode` the last window may reach past it.
  Shape pads_end;
};

struct ConvGeometry {
  int64_t batch = 0;
  int64_t groups = 1;
  int64_t input_channels = 0;   ///< Over all groups.
  int64_t output_channels = 0;  ///< Over all groups.
  Window window;

  Shape output_shape() const;
  int64_t multiply_adds() const;
};

/// For Conv and ConvInteger. Throws if the attributes and shapes disagree.
ConvGeometry conv_geometry(const Node& node, const Shape& input, const Shape& weights);

/// For MaxPool, AveragePool and LpPool. Throws if the attributes and shape disagree.
Window pool_window(const Node& node, const Shape& input);

}  // namespace octet
