"""A real sentence encoder through ONNX Runtime's 4-bit quantizer."""

import onnx
import pytest

from bench.zoo.published import MiniLm


@pytest.mark.parametrize(
    ("form", "level", "kernel", "tolerance"),
    [
        ("QOperator", None, "block_matmul", 1e-4),
        ("QOperator", 4, "block_matmul_int8", 0.02),
        ("QDQ", None, "block_matmul", 1e-4),
    ],
)
def test_minilm_in_four_bits(octet, oracle, assert_close, tmp_path, form, level, kernel, tolerance):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(MiniLm().file()), 21),
        block_size=32,
        accuracy_level=level,
        quant_format=QuantFormat[form],
        op_types_to_quantize=("MatMul", "Gather") if form == "QOperator" else ("MatMul",),
    )
    quantizer.process()
    path, feeds = tmp_path / "int4.onnx", MiniLm().feeds(2, 24)
    onnx.save(quantizer.model.model, path)
    assert_close(octet.run(path, feeds), oracle(path, feeds), tolerance)
    shapes = [word for name in feeds for word in ("--shape", f"{name}=2x24")]
    kernels = [step["kernel"].rpartition("_")[0] for step in octet.steps(path, *shapes)]
    assert kernels.count(kernel) == 36
