"""A model past protobuf's 2 GB loads, runs and is saved again. It needs 2.2 GB of disk."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper, parser

ROWS, WIDTH = 2_200_000, 256
GRAPH = f"""<ir_version: 10, opset_import: ["": 21]>
g (int64[1] row) => (float[1,{WIDTH}] found, float[1,{WIDTH}] y) {{
  found = Gather(table, row)
  y = MatMul(found, w)
}}"""


def test_a_model_over_2_gb_is_quantized_and_runs(octet, oracle, assert_close, tmp_path):
    random = np.random.default_rng(0)
    last_row = random.standard_normal((1, WIDTH), np.float32)
    with open(tmp_path / "table.bin", "wb") as file:
        file.seek((ROWS - 1) * last_row.nbytes)
        file.write(last_row.tobytes())
    model = parser.parse_model(GRAPH)
    weights = random.standard_normal((WIDTH, WIDTH), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    table = model.graph.initializer.add(name="table", dims=[ROWS, WIDTH])
    table.data_type, table.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    source, target = tmp_path / "large.onnx", tmp_path / "large.int8.onnx"
    onnx.save(model, source)

    feeds = {"row": np.int64([ROWS - 1])}
    expected = [last_row, last_row @ weights]
    assert_close(octet.run(source, feeds), expected)
    octet("quantize", source, "--dynamic", "--ignore-op", "Gather", "--output", target)
    (data,) = tmp_path.glob("large.int8.onnx.*.data")
    try:
        assert data.stat().st_size > 2**31
        assert_close(octet.run(target, feeds), expected, 0.02)
        assert_close(oracle(target, feeds), expected, 0.02)
    finally:
        data.unlink()
