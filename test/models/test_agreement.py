"""Plain MinMax quantization against ONNX Runtime's, on the validation photographs."""

import numpy as np
import pytest

from bench.accuracy import peers
from bench.accuracy.subjects import SUBJECTS


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "squeezenet1_1"])
def test_minmax_agrees_with_fp32_as_often_as_onnx_runtimes(octet, test_data, tmp_path, name):
    calibration, validation = test_data("imagenet/calibration"), test_data("imagenet/validation")
    [subject] = [subject for subject in SUBJECTS if subject.name == name]
    expected, peer = peers.float_logits(subject), peers.peer_logits(subject, "ORT MinMax")
    theirs = np.mean(peer.argmax(axis=1) == expected.argmax(axis=1))

    fp32, int8 = subject.file(), tmp_path / "int8.onnx"
    octet("quantize", fp32, "--calibration", calibration, "-o", int8, "--method", "minmax")
    ours = octet.json("compare", fp32, int8, "--data", validation)["top1_agreement"]
    print(f"{name}: octet {ours:.3f}, ONNX Runtime {theirs:.3f}")
    assert ours >= theirs - 0.01
