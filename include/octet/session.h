#pragma once

#include <octet/export.h>
#include <octet/isa.h>
#include <octet/limits.h>
#include <octet/observer.h>
#include <octet/tensor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace octet {

class ThreadPool;

/// Workers for several sessions to share; `threads` is as in `SessionOptions`. While one run has
/// the workers, the others go on with their callers' threads alone.
OCTET_API std::shared_ptr<ThreadPool> make_thread_pool(int threads = 0);

struct SessionOptions {
  /// Threads for one run, the caller's included. 0 takes every CPU that the process may use.
  int threads = 0;
  /// The instruction set to use; by default the best that the CPU has.
  std::optional<Isa> isa = std::nullopt;
  /// False runs the graph as written, node by node, on the reference provider.
  bool optimize = true;
  /// Must outlive the session.
  Observer* observer = nullptr;
  /// If set, replaces the session's own workers, and `threads` is ignored.
  std::shared_ptr<ThreadPool> thread_pool = nullptr;
  Limits limits = {};
  /// An encoder computes only the tokens that its mask keeps, and its outputs are zeros at the
  /// others. `Session::padding` tells whether the model allows that.
  bool skip_padding = false;
};

struct RunOptions {
  /// Polled between steps on the thread that called `run`. True ends the run with `Cancelled`.
  std::function<bool()> should_stop = nullptr;
};

/// An input or output as the model declares it.
struct TensorSpec {
  std::string name;
  DataType type = DataType::Undefined;
  /// -1 marks a dynamic dimension. Absent if the model does not even declare the rank.
  std::optional<Shape> shape;
  /// One for each dimension: its symbolic name, such as "batch", or empty.
  std::vector<std::string> dim_names;
};

/// One step of a plan: a kernel and the ONNX nodes that it stands for.
struct StepInfo {
  std::string name;      ///< The main node's name, or its output's.
  std::string provider;  ///< "int8", "fp32" or "reference".
  std::string kernel;
  std::vector<std::string> ops;       ///< The operator types covered.
  std::string reason;                 ///< Why the int8 provider declined, if it did.
  std::optional<Shape> output_shape;  ///< Absent if it depends on the data.
  int64_t multiply_adds = 0;
  double milliseconds = 0;  ///< The median over the runs of `Session::profile`; otherwise 0.
  /// How many If, Loop, Scan and `planned_at_run_time` steps it is inside. Such a step comes before
  /// those inside it, and its own time leaves theirs out.
  int depth = 0;
};

/// What came of `SessionOptions::skip_padding`.
struct PaddingInfo {
  bool skipped = false;
  std::string mask;    ///< If skipped, the input whose zeros mark the padding.
  std::string reason;  ///< Otherwise, why the model runs as usual.
};

/// A loaded ONNX model. Any number of threads may call its const members at once.
///
///     octet::Session session("model.onnx");
///     auto outputs = session.run({{"input", octet::Tensor::view(pixels, {1, 3, 224, 224})}});
///     std::span<float> logits = outputs[0].values<float>();
class OCTET_API Session {
 public:
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  /// From a serialized model without external data. The bytes are not needed afterwards.
  explicit Session(std::span<const std::byte> model, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// The model's `metadata_props`.
  const std::map<std::string, std::string>& metadata() const;
  int threads() const;
  Isa isa() const;
  const PaddingInfo& padding() const;

  /// Runs the model, reading the inputs in place. Results come in the order of `outputs()`.
  std::vector<Tensor> run(const Feeds& feeds, const RunOptions& options = {}) const;

  /// Writes into each tensor of `results` that already has the right type and shape, and replaces
  /// the others. Passing the same vector again makes a warm run that allocates no tensor. A result
  /// that shares memory with a feed is replaced too, unless the model only scatters into that feed,
  /// as into a cache of a fixed size: that one is updated in place.
  void run(const Feeds& feeds, std::vector<Tensor>& results, const RunOptions& options = {}) const;

  /// The plan for inputs of the feeds' shapes. Only a model with steps inside others is run, to
  /// find them; they are those that these feeds reach.
  std::vector<StepInfo> steps(const Feeds& feeds) const;

  /// The plan, with each step timed over `runs` runs.
  std::vector<StepInfo> profile(const Feeds& feeds, int runs) const;

  /// The time that the session has spent so far on planning for shapes that were new to it.
  double binding_milliseconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octet
