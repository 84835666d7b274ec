"""Files from other people's exporters, through each way of quantizing."""

import onnx
import pytest
from quant_graphs import Job

from bench.oracle import relative_error
from bench.zoo import published

# One is quantized already, and the other declares output shapes that onnx.checker refuses.
LEFT_OUT = {"tract_qlstm_3-2-3_T3_S1", "yunet_2023mar"}
MODELS = [model for model in published.THIRD_PARTY if model.name not in LEFT_OUT]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_the_result_is_standard_and_near_the_source(octet, oracle, test_data, tmp_path, model):
    source = test_data(f"models/third-party/{model.name}.onnx")
    job = Job(octet, tmp_path, onnx.load(source), [model.feeds()])
    expected = oracle(source, job.feeds[0])
    for flags in ([], ["--format", "qoperator"], ["--profile", "tensorrt"], ["--dynamic"]):
        errors = [relative_error(outputs, expected) for outputs in job.quantize(*flags).outputs()]
        assert max(errors) < 0.15
