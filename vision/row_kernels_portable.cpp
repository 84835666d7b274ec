#include "vision/row_loops.h"

namespace octet::vision {
namespace {

struct Portable {};
using Loops = RowLoops<Portable>;

}  // namespace

const RowKernels kPortableRowKernels = {Loops::across<uint8_t>, Loops::pillow_down,
                                        Loops::across<int16_t>, Loops::opencv_down,
                                        Loops::from_nv12};

}  // namespace octet::vision
