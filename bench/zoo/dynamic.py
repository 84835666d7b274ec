"""Sequence models, as each tool quantizes them with no calibration data."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from bench.paths import CACHE, cached, call_octet
from bench.zoo import exported, published


@dataclass(frozen=True)
class Dynamic:
    source: exported.Network | published.MiniLm

    @property
    def name(self) -> str:
        return self.source.name

    def onnxruntime_int8(self) -> Path:
        def make(path: Path) -> None:
            from onnxruntime import quantization

            onnx.save(onnx.load(self.source.file()), path)  # Its optimizer loses external data.
            quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
            quantization.quantize_dynamic(path, path)

        return cached(CACHE / "bench" / f"{self.name}.ort-dynamic.onnx", make)

    def octet_int8(self) -> Path:
        path = CACHE / "bench" / f"{self.name}.octet-dynamic.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        call_octet("quantize", self.source.file(), "--dynamic", "-o", path)
        return path


MODELS = [
    Dynamic(published.MiniLm()),
    *(Dynamic(network) for network in exported.NETWORKS if network.name in ("lstm", "gru")),
]
