"""Keeps the folders of the source tree independent of each other."""

import re
from pathlib import PurePosixPath

import pytest

from bench.paths import ROOT

# Besides itself and the public headers. "providers" means the files directly in that folder.
MAY_INCLUDE = {
    "include": set(),
    "runtime": set(),
    "ops": {"runtime"},
    "quant": {"runtime", "ops"},
    "providers": {"runtime", "ops"},
    "providers/int8": {"runtime", "ops", "providers"},
    "providers/fp32": {"runtime", "ops", "providers"},
    "providers/reference": {"runtime", "ops", "providers"},
    "session": {"runtime", "ops", "quant", "providers"}
    | {"providers/int8", "providers/fp32", "providers/reference"},
    "vision": {"runtime"},
    "capi": set(),
    "cli": set(),
    "python": set(),
    "examples": set(),
    "bench": set(),
}
LIBRARIES = {"CLI", "fmt", "google", "nlohmann", "onnx", "stb_image.h", "webp", "xsimd"}


def layer_of(path):
    parts = PurePosixPath(path).parts
    return "/".join(parts[:2]) if parts[0] == "providers" and len(parts) > 2 else parts[0]


def forbidden_includes(path, text):
    """The headers that a source file includes but may not."""
    layer = layer_of(path)
    forbidden = []
    for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
        target = layer_of(header)
        crosses = target in MAY_INCLUDE and target != layer and target not in MAY_INCLUDE[layer]
        leaks = layer == "include" and target in LIBRARIES
        if crosses or leaks or ".." in header or target == "test":
            forbidden.append(header)
    return forbidden


@pytest.mark.parametrize("folder", sorted({layer.split("/")[0] for layer in MAY_INCLUDE}))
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
        ("quant/a.cpp", "providers/provider.h"),
        ("providers/int8/a.cpp", "quant/b.h"),
        ("providers/int8/a.cpp", "providers/fp32/b.h"),
        ("runtime/a.cpp", "../ops/op.h"),
        ("cli/a.cpp", "runtime/graph/graph.h"),
        ("include/octet/a.h", "xsimd/xsimd.hpp"),
    ],
)
def test_a_crossing_is_noticed(path, header):
    assert forbidden_includes(path, f'#include "{header}"') == [header]
