#include "providers/int8/transpose.h"

#include "providers/int8/offers.h"
#include "providers/movement/layout_conversion.h"

namespace octet::int8 {
namespace {

/// An axis of the output, with its steps there and in the input.
struct Loop {
  int64_t count;
  int64_t in;
  int64_t out;
};

/// The output's axes, innermost first, joined where they are neighbours in the input too.
std::vector<Loop> loops_of(const Shape& input, const Shape& permutation) {
  Shape strides = input;
  for (int64_t axis = std::ssize(input) - 1, stride = 1; axis >= 0; stride *= input[axis--]) {
    strides[axis] = stride;
  }
  std::vector<Loop> loops;
  int64_t out = 1;
  for (size_t axis = input.size(); axis-- > 0;) {
    const Loop loop{input[permutation[axis]], strides[permutation[axis]], out};
    out *= loop.count;
    if (loop.count == 1) continue;
    if (!loops.empty() && loops.back().in * loops.back().count == loop.in) {
      loops.back().count *= loop.count;
    } else {
      loops.push_back(loop);
    }
  }
  while (loops.size() < 2) loops.push_back({1, 1, 1});
  return loops;
}

}  // namespace

std::unique_ptr<const Kernel> make_transpose(const Kernels& kernels, const Shape& input,
                                             const Shape& permutation) {
  // The two innermost loops make a matrix, which is copied or transposed whole.
  std::vector<Loop> loops = loops_of(input, permutation);
  const bool copies_rows = loops[0].in == 1;
  if (!copies_rows) {
    const auto adjacent = [](const Loop& loop) { return loop.in == 1; };
    std::swap(loops[1], *std::find_if(loops.begin(), loops.end(), adjacent));
  }
  const int64_t bytes = loops[0].count * loops[1].count;
  const int64_t matrices = input.elements() / bytes;
  return make_kernel([=, &kernels](const KernelArgs& args) {
    const auto move = [&](int64_t matrix) {
      const auto* in = args.inputs[0].as<const uint8_t>();
      auto* out = args.outputs[0].as<uint8_t>();
      for (size_t i = 2; i < loops.size(); matrix /= loops[i++].count) {
        in += matrix % loops[i].count * loops[i].in;
        out += matrix % loops[i].count * loops[i].out;
      }
      const Loop &columns = loops[0], &rows = loops[1];
      if (copies_rows) {
        kernels.map({rows.count, columns.count}, {in, rows.in}, {out, rows.out}, nullptr);
      } else {
        transpose_matrix(1, columns.count, rows.count, in, columns.in, out, rows.out);
      }
    };
    args.pool.parallel_ranges(matrices, 1 + kGrainBytes / bytes,
                              [&](int64_t matrix, int64_t end, int /*thread*/) {
                                for (; matrix < end; ++matrix) move(matrix);
                              });
  });
}

}  // namespace octet::int8
