"""Keeps the folders of the source tree independent of each other."""

import re
from pathlib import PurePosixPath

import pytest

from bench.paths import ROOT

RUNTIME = {"runtime", "runtime/platform", "runtime/graph", "runtime/formats"}
OP_SUPPORT = RUNTIME | {"ops", "ops/common"}
OPS = OP_SUPPORT | {"ops/params", "ops/patterns", "ops/passes"}
PROVIDER_SUPPORT = OPS | {"providers", "providers/common", "providers/simd"}
PROVIDERS = PROVIDER_SUPPORT | {"providers/movement"}
# Each stage of the quantizer may include those before it.
STAGES = [
    f"quant/{name}"
    for name in ("common", "measure", "calibrate", "place", "correct", "emit", "driver")
]

# Besides itself and the public headers. A folder that is not listed belongs to its parent.
MAY_INCLUDE = {
    "include": set(),
    "runtime": {"runtime/platform"},
    "runtime/platform": {"runtime"},
    "runtime/graph": {"runtime"},
    "runtime/formats": RUNTIME,
    "ops": OP_SUPPORT,
    "ops/common": OP_SUPPORT,
    "ops/params": OP_SUPPORT | {"ops/patterns"},
    "ops/patterns": OP_SUPPORT,
    "ops/reference": OPS - {"ops/passes"},
    "ops/passes": OPS,
    "providers": OPS,
    "providers/simd": set(),
    "providers/common": PROVIDER_SUPPORT,
    "providers/movement": PROVIDER_SUPPORT,
    "providers/int8": PROVIDERS,
    "providers/fp32": PROVIDERS,
    "providers/reference": PROVIDERS,
    "session": PROVIDERS,
    **{stage: OPS | set(STAGES[:i]) for i, stage in enumerate(STAGES[:-1])},
    "quant/driver": OPS | set(STAGES) | {"session"},
    "vision": RUNTIME,
    "data": RUNTIME | {"vision"},
    "capi": set(),
    "ortapi": set(),
    "cli": set(),
    "python": set(),
    "examples": set(),
    "bench": set(),
}
FOLDERS = sorted({layer.split("/")[0] for layer in MAY_INCLUDE})
# The private headers that a client of the public API includes: what the program needs for files.
EXCEPTIONS = {("cli", "runtime/platform/program.h")}
EXCEPTIONS |= {
    ("cli", f"runtime/formats/{name}.h") for name in ("json_fields", "model_files", "npy")
}
LIBRARIES = {"CLI", "fmt", "google", "nanobind", "nlohmann", "onnx", "webp", "xsimd", "zip.h"}
LIBRARIES |= {"octet_onnx.pb.h", "jerror.h", "jpeglib.h", "stb_image.h", "stb_image_write.h"}
LIBRARIES |= {"onnxruntime_c_api.h"}
# Any other <name.h> is taken for the operating system's.
PORTABLE = r"octet/.*|sanitizer/.*|\w+intrin\.h|arm_neon\.h|(std\w+|string|math)\.h|\w+"
MAY_USE_THE_SYSTEM = {"runtime/platform", "bench"}


def layer_of(path):
    folders = [folder.as_posix() for folder in PurePosixPath(path).parents]
    return next((f for f in folders if f in MAY_INCLUDE), PurePosixPath(path).parts[0])


def forbidden_includes(path, text):
    """The headers that a source file includes but may not."""
    layer = layer_of(path)
    forbidden = []
    for bracket, header in re.findall(r'^\s*#\s*include\s*(["<])(.+?)[">]', text, re.MULTILINE):
        if (layer, header) in EXCEPTIONS:
            continue
        target = layer_of(header)
        crosses = target in MAY_INCLUDE and target != layer and target not in MAY_INCLUDE[layer]
        leaks = layer == "include" and target in LIBRARIES
        portable = bracket == '"' or target in LIBRARIES or re.fullmatch(PORTABLE, header)
        ties = not portable and layer not in MAY_USE_THE_SYSTEM
        if crosses or leaks or ties or ".." in header or target == "test":
            forbidden.append(header)
    return forbidden


@pytest.mark.parametrize("folder", FOLDERS)
def test_folder_includes_only_what_it_may(folder):
    faults = {}
    for file in (ROOT / folder).rglob("*"):
        if file.suffix in {".h", ".c", ".cpp"}:
            path = file.relative_to(ROOT).as_posix()
            if headers := forbidden_includes(path, file.read_text()):
                faults[path] = headers
    assert faults == {}


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("quant/emit/a.cpp", "providers/provider.h"),
        ("quant/place/a.cpp", "quant/emit/b.h"),
        ("quant/emit/a.cpp", "session/engine.h"),
        ("session/a.cpp", "quant/common/b.h"),
        ("providers/int8/kernels/a.cpp", "providers/fp32/kernels/b.h"),
        ("providers/common/a.cpp", "providers/int8/b.h"),
        ("ops/common/a.cpp", "ops/passes/b.h"),
        ("runtime/a.cpp", "runtime/graph/graph.h"),
        ("runtime/a.cpp", "../ops/op.h"),
        ("vision/a.cpp", "data/npz.h"),
        ("cli/a.cpp", "runtime/graph/graph.h"),
        ("cli/a.cpp", "runtime/platform/input_file.h"),
        ("capi/a.cpp", "runtime/platform/program.h"),
        ("ortapi/a.cpp", "session/engine.h"),
        ("include/octet/a.h", "xsimd/xsimd.hpp"),
    ],
)
def test_a_crossing_is_noticed(path, header):
    assert forbidden_includes(path, f'#include "{header}"') == [header]


@pytest.mark.parametrize("header", ["unistd.h", "pthread.h", "sys/mman.h", "windows.h"])
def test_only_the_platform_folder_includes_the_systems_headers(header):
    text = f"#include <{header}>"
    assert forbidden_includes("runtime/platform/a.cpp", text) == []
    for path in ("runtime/a.cpp", "runtime/formats/onnx/a.cpp", "cli/a.cpp", "python/native/a.cpp"):
        assert forbidden_includes(path, text) == [header]
