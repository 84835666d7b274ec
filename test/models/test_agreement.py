"""Quantized pretrained classifiers against ONNX Runtime's quantizer, on 1,000 photographs."""

import numpy as np
import onnxruntime
import pytest
from image_models import pretrained
from onnxruntime import quantization
from PIL import Image

from bench.paths import CACHE, cached


def tensor(file):
    image = Image.open(file).convert("RGB")
    size = [256 * side // min(image.size) for side in image.size]
    left, top = (round((side - 224) / 2) for side in size)
    image = image.resize(size, Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    values = (np.asarray(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.float32(values.transpose(2, 0, 1)[None])


def images(folder):
    return sorted(f for f in folder.rglob("*") if f.suffix.lower() in {".jpg", ".jpeg"})


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options)


def onnx_runtimes_agreement(fp32, calibration, validation, scratch):
    name = open_session(fp32).get_inputs()[0].name
    feeds = ({name: tensor(file)} for file in images(calibration))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    folded, int8 = scratch / "folded.onnx", scratch / "peer.onnx"
    quantization.quant_pre_process(fp32, folded, skip_symbolic_shape=True)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(folded, int8, Reader(), per_channel=True, activation_type=unsigned)
    sessions = [open_session(model) for model in (fp32, int8)]
    best = [
        [session.run(None, {name: x})[0].argmax() for session in sessions]
        for x in map(tensor, images(validation))
    ]
    return np.mean([first == second for first, second in best])


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "squeezenet1_1"])
def test_minmax_agrees_with_fp32_as_often_as_onnx_runtimes(octet, test_data, tmp_path, name):
    fp32, int8 = pretrained(name, test_data), tmp_path / "int8.onnx"
    calibration, validation = test_data("imagenet/calibration"), test_data("imagenet/validation")
    peer = cached(
        CACHE / "agreement" / f"{name}.onnxruntime-{onnxruntime.__version__}.npy",
        lambda file: np.save(
            file, onnx_runtimes_agreement(fp32, calibration, validation, tmp_path)
        ),
    )
    octet("quantize", fp32, "--calibration", calibration, "-o", int8, "--method", "minmax")
    ours = octet.json("compare", fp32, int8, "--data", validation)["top1_agreement"]
    print(f"{name}: octet {ours:.3f}, ONNX Runtime {np.load(peer):.3f}")
    assert ours >= np.load(peer) - 0.01
