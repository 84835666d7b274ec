"""ONNX Runtime's and NNCF's quantizers, each in its two best settings, run by their own engines."""

import os
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy.measures import Runs
from bench.accuracy.subjects import RESULTS, Array, Subject
from bench.c_session import Library, Session
from bench.paths import LIBRARY, cached

THREADS = int(os.environ.get("OMP_NUM_THREADS", "0"))


def onnxruntime_runs(subject: Subject, model: Path) -> Runs:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    # Without this, its int8 kernels saturate on a CPU that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return [session.run(None, {name: np.load(f)}) for f in subject.recipe.tensors("validation")]


def octet_runs(subject: Subject, model: Path) -> Runs:
    session = Session(Library(str(LIBRARY)), str(model), THREADS, skip_padding=False)
    name = _input_name(model)
    return [
        [np.array(output) for output in session.run({name: np.load(file)}).values()]
        for file in subject.recipe.tensors("validation")
    ]


def _input_name(model: Path) -> str:
    import onnx

    graph = onnx.load(model).graph
    constants = {tensor.name for tensor in graph.initializer}
    return next(str(value.name) for value in graph.input if value.name not in constants)


def _logits(runs: Runs) -> Array:
    return np.concatenate([outputs[0] for outputs in runs])


def onnxruntime_logits(subject: Subject, model: Path) -> Array:
    return _logits(onnxruntime_runs(subject, model))


def _for_peers(subject: Subject, path: Path) -> Path:
    """A copy without stale shapes, and in an opset with a scale for each channel."""
    import onnx

    model = onnx.load(subject.file())
    del model.graph.value_info[:]
    for output in model.graph.output:
        for dimension in output.type.tensor_type.shape.dim:
            dimension.Clear()
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    constants = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in constants]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)
    onnx.save(model, path)
    return path


class _Reader:
    """Read a few images at a time, since the calibrator keeps every activation of what it reads."""

    def __init__(self, name: str, files: list[Path]) -> None:
        self.name = name
        self.files = files
        self.remaining = iter(files)

    def __len__(self) -> int:
        return len(self.files)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.remaining = iter(self.files[start_index:end_index])

    def get_next(self) -> dict[str, Array] | None:
        file = next(self.remaining, None)
        return None if file is None else {self.name: np.load(file)}


def _onnxruntime(subject: Subject, method: str) -> Runs:
    from onnxruntime import quantization

    files = subject.recipe.tensors("calibration")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        quantization.quant_pre_process(_for_peers(subject, path), path, skip_symbolic_shape=True)
        quantization.quantize_static(
            path,
            path,
            _Reader(_input_name(path), files),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            calibrate_method=quantization.CalibrationMethod[method],
            # Its default also quantizes a transformer's residual sums and norms, at great cost.
            op_types_to_quantize=["Conv", "MatMul", "Gemm"] if subject.transformer else None,
            extra_options={"CalibStridedMinMax": int(np.gcd(len(files), 4))},
        )
        return onnxruntime_runs(subject, path)


def _nncf(subject: Subject, tuned: bool) -> Runs:
    import nncf
    import openvino

    core = openvino.Core()
    model = core.read_model(subject.file())
    files = subject.recipe.tensors("calibration")
    model.reshape(list(np.load(files[0]).shape))
    settings: dict[str, Any] = {}
    if subject.transformer:
        settings["model_type"] = nncf.ModelType.TRANSFORMER
    if tuned:
        settings.update(preset=nncf.QuantizationPreset.MIXED, fast_bias_correction=False)
    dataset = nncf.Dataset(files, np.load)
    quantized = nncf.quantize(model, dataset, subset_size=len(files), **settings)
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    compiled = core.compile_model(quantized, "CPU", config)
    files = subject.recipe.tensors("validation")
    return [list(compiled(np.load(file)).to_tuple()) for file in files]


# By column: the package whose version the result belongs to, and how to get the outputs.
PEERS: dict[str, tuple[str, Callable[[Subject], Runs]]] = {
    "ORT MinMax": ("onnxruntime", lambda subject: _onnxruntime(subject, "MinMax")),
    "NNCF": ("nncf", lambda subject: _nncf(subject, tuned=False)),
    "ORT Percentile": ("onnxruntime", lambda subject: _onnxruntime(subject, "Percentile")),
    "NNCF tuned": ("nncf", lambda subject: _nncf(subject, tuned=True)),
}


def peers_for(subject: Subject) -> list[str]:
    """The second settings keep or bin every activation, which takes too long on a transformer."""
    return list(PEERS)[:2] if subject.transformer else list(PEERS)


def _cached_runs(name: str, compute: Callable[[], Runs]) -> Runs:
    def save(path: Path) -> None:
        np.savez(path, *(np.stack(output) for output in zip(*compute(), strict=True)))

    with np.load(cached(RESULTS / f"{name}.npz", save)) as stored:
        return [list(outputs) for outputs in zip(*stored.values(), strict=True)]


def float_runs(subject: Subject) -> Runs:
    return _cached_runs(f"{subject.name}.fp32", lambda: onnxruntime_runs(subject, subject.file()))


def peer_runs(subject: Subject, peer: str) -> Runs | None:
    """The validation outputs of the peer's model, or None, after saying why, if it fails."""
    package, compute = PEERS[peer]
    name = f"{subject.name}.{peer.lower().replace(' ', '-')}-{version(package)}"
    try:
        return _cached_runs(name, lambda: compute(subject))
    except Exception as error:
        print(f"{peer} failed on {subject.name}: {error!r}", flush=True)
        return None


def float_logits(subject: Subject) -> Array:
    return _logits(float_runs(subject))


def peer_logits(subject: Subject, peer: str) -> Array | None:
    runs = peer_runs(subject, peer)
    return None if runs is None else _logits(runs)
