"""A seed that octet refused would leave its operators unfuzzed."""

import onnx

from tools.fuzz import MAX_BYTES
from tools.fuzz_seeds import seed_models


def test_the_seeds_run_and_reach_the_kernels_that_they_are_for(octet, tmp_path):
    kernels = set()
    for model in seed_models():
        assert model.ByteSize() <= MAX_BYTES
        onnx.save(model, tmp_path / "seed.onnx")
        shapes = []
        for value in model.graph.input:
            if sizes := [str(dim.dim_value or 3) for dim in value.type.tensor_type.shape.dim]:
                shapes += ["--shape", f"{value.name}={'x'.join(sizes)}"]
        flags = ("--runs", 1, "--threads", 1, "--profile")
        steps = octet.json("bench", tmp_path / "seed.onnx", *shapes, *flags)["steps"]
        kernels |= {step["kernel"].rpartition("_")[0] for step in steps}
    fused = {"attention", "grouped_attention", "rotary"}
    assert kernels >= fused | {"block_matmul", "block_matmul_int8", "block_gather"}
