#pragma once

#include <octet/export.h>
#include <octet/tensor.h>

#include <string>

namespace octet {

/// Watches the values inside a session as it runs; calibration is built on this.
/// A watched value is never fused away, so watching many values costs speed.
class OCTET_API Observer {
 public:
  virtual ~Observer() = default;

  /// Asked about each input and computed value whenever a plan is made for new input shapes.
  virtual bool wants(const std::string& value) = 0;

  /// Called on the thread that called `run`, once the value is complete. The tensor has ONNX's
  /// layout and is valid only during the call. Concurrent runs call this concurrently.
  virtual void observe(const std::string& value, const Tensor& tensor) = 0;
};

}  // namespace octet
