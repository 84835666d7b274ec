"""Kokoro-82M, a speech synthesizer whose export has an STFT of a rank-2 signal.

The network reads that STFT's phases, and in silence those are the phases of rounding errors. No two
implementations agree on them, so the parts before and after the STFT are compared separately.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from bench.oracle import relative_error
from bench.zoo import hub

MAGNITUDES = "/decoder/decoder/generator/Sqrt_output_0"
MAGNITUDES_AND_PHASES = "/decoder/decoder/generator/Concat_3_output_0"
FEEDS = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),  # "hello"
    "style": np.random.default_rng(0).standard_normal((1, 256), np.float32) / 20,
    "speed": np.ones(1, np.float32),
}


def test_kokoro_matches_onnx_runtime(octet, oracle, tmp_path):
    model = onnx.load(hub.download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    graph, path = model.graph, tmp_path / "kokoro.onnx"
    graph.output.extend(
        map(helper.make_empty_tensor_value_info, [MAGNITUDES, MAGNITUDES_AND_PHASES])
    )
    onnx.save(model, path)
    waveform, magnitudes, spectrum = oracle(path, FEEDS)
    own_waveform, own_magnitudes, _ = octet.run(path, FEEDS)
    # The pitch is summed into an angle of thousands of radians, which magnifies its rounding.
    assert relative_error([own_magnitudes], [magnitudes]) < 0.03
    assert own_waveform.shape == waveform.shape
    assert np.isfinite(own_waveform).all()

    del graph.output[1:]
    [joining] = (node for node in graph.node if MAGNITUDES_AND_PHASES in node.output)
    joining.CopyFrom(helper.make_node("Identity", ["spectrum"], [MAGNITUDES_AND_PHASES]))
    graph.input.append(helper.make_tensor_value_info("spectrum", TensorProto.FLOAT, spectrum.shape))
    onnx.save(model, path)
    error = relative_error(octet.run(path, {**FEEDS, "spectrum": spectrum}), [waveform])
    assert error < 1e-3
    path.unlink()
