"""ONNX Runtime's and NNCF's quantizers, each in its two best settings, run by their own engines."""

import os
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy.subjects import RESULTS, Array, Subject
from bench.paths import cached

THREADS = int(os.environ.get("OMP_NUM_THREADS", "0"))


def onnxruntime_logits(subject: Subject, model: Path) -> Array:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Without this, its int8 kernels saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    files = subject.recipe.tensors("validation")
    return np.concatenate([session.run(None, {"input": np.load(file)})[0] for file in files])


class _Reader:
    """Read a few images at a time, since the calibrator keeps every activation of what it reads."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self.remaining = iter(files)

    def __len__(self) -> int:
        return len(self.files)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.remaining = iter(self.files[start_index:end_index])

    def get_next(self) -> dict[str, Array] | None:
        file = next(self.remaining, None)
        return None if file is None else {"input": np.load(file)}


def _onnxruntime(subject: Subject, method: str) -> Array:
    from onnxruntime import quantization

    files = subject.recipe.tensors("calibration")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        quantization.quant_pre_process(subject.file(), path, skip_symbolic_shape=True)
        quantization.quantize_static(
            path,
            path,
            _Reader(files),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            calibrate_method=quantization.CalibrationMethod[method],
            # Its default also quantizes a transformer's residual sums and norms, at great cost.
            op_types_to_quantize=["Conv", "MatMul", "Gemm"] if subject.transformer else None,
            extra_options={"CalibStridedMinMax": int(np.gcd(len(files), 4))},
        )
        return onnxruntime_logits(subject, path)


def _nncf(subject: Subject, tuned: bool) -> Array:
    import nncf
    import openvino

    core = openvino.Core()
    model = core.read_model(subject.file())
    model.reshape([1, 3, 224, 224])
    settings: dict[str, Any] = {}
    if subject.transformer:
        settings["model_type"] = nncf.ModelType.TRANSFORMER
    if tuned:
        settings.update(preset=nncf.QuantizationPreset.MIXED, fast_bias_correction=False)
    files = subject.recipe.tensors("calibration")
    dataset = nncf.Dataset(files, np.load)
    quantized = nncf.quantize(model, dataset, subset_size=len(files), **settings)
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    compiled = core.compile_model(quantized, "CPU", config)
    files = subject.recipe.tensors("validation")
    return np.concatenate([compiled(np.load(file))[0] for file in files])


# By column: the package whose version the result belongs to, and how to get the logits.
PEERS: dict[str, tuple[str, Callable[[Subject], Array]]] = {
    "ORT MinMax": ("onnxruntime", lambda subject: _onnxruntime(subject, "MinMax")),
    "NNCF": ("nncf", lambda subject: _nncf(subject, tuned=False)),
    "ORT Percentile": ("onnxruntime", lambda subject: _onnxruntime(subject, "Percentile")),
    "NNCF tuned": ("nncf", lambda subject: _nncf(subject, tuned=True)),
}


def peers_for(subject: Subject) -> list[str]:
    """The second settings keep or bin every activation, which takes too long on a transformer."""
    return list(PEERS)[:2] if subject.transformer else list(PEERS)


def _cached_logits(name: str, compute: Callable[[], Array]) -> Array:
    path = cached(RESULTS / f"{name}.npy", lambda path: np.save(path, compute()))
    logits: Array = np.load(path)
    return logits


def float_logits(subject: Subject) -> Array:
    return _cached_logits(
        f"{subject.name}.fp32", lambda: onnxruntime_logits(subject, subject.file())
    )


def peer_logits(subject: Subject, peer: str) -> Array | None:
    """The validation logits of the peer's model, or None, after saying why, if it fails."""
    package, compute = PEERS[peer]
    name = f"{subject.name}.{peer.lower().replace(' ', '-')}-{version(package)}"
    try:
        return _cached_logits(name, lambda: compute(subject))
    except Exception as error:
        print(f"{peer} failed on {subject.name}: {error!r}", flush=True)
        return None
