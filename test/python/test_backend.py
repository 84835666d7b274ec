"""ONNX's own node tests. Each case passes, or is refused as backend_refusals.txt says."""

import os
import re
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    CASES = {case.name.removeprefix("test_"): case for case in collect_testcases(None)}
# A copy, because pytest changes the real one while other threads start processes.
ENVIRONMENT = dict(os.environ)

# A .npy file cannot hold these, so they cross the model's edge as float32, which is exact.
NARROW = {TensorProto.BFLOAT16, TensorProto.INT4, TensorProto.UINT4}
# The stored outputs of these are one draw from NumPy's generator, so only their form is checked.
RANDOM = {"Bernoulli", "RandomUniformLike"}

# Absolute tolerances. The inverse DFTs store rounding errors where the true result is 0. The others
# have results near 0, where the error of the fast Gelu and LogSoftmax is absolute.
NOISY = re.compile(r"dft_inverse(_opset19)?|geglu_tanh.*|sce_small_loss_float32_sum_expanded")

# docs/operators.md says why these are held to ONNX Runtime's results, not to the stored ones.
DIFFERENT = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "resize_downsample_scales_cubic_align_corners",
    "resize_downsample_scales_linear_align_corners",
}
# A float that is out of range has no defined integer, so only the others are compared.
TO_NIBBLES = re.compile(r"cast(like)?_FLOAT(16)?_to_(?P<type>U?INT4).*")


def read_refusals():
    """Each case's expected words: a line in brackets holds them for the names below it."""
    refusals = {}
    for line in Path(__file__).with_name("backend_refusals.txt").read_text().splitlines():
        if line.startswith("["):
            words = line[1:-1]
        elif line and not line.startswith("#"):
            refusals[line] = words
    return refusals


REFUSALS = read_refusals()


def to_tensors(values):
    """A case's inputs or outputs; None stands for a sequence or an empty optional."""
    return [
        numpy_helper.from_array(np.asarray(value))
        if isinstance(value, np.ndarray | np.generic)
        else value
        if isinstance(value, TensorProto)
        else None
        for value in values
    ]


def to_array(tensor):
    array = numpy_helper.to_array(tensor)
    return array.astype(np.float32) if tensor.data_type in NARROW else array


def widen_edge(graph, value, is_input):
    narrow, inner = value.type.tensor_type.elem_type, value.name
    if narrow not in NARROW:
        return
    value.name += "_float32"
    value.type.tensor_type.elem_type = TensorProto.FLOAT
    if is_input:
        graph.node.insert(0, helper.make_node("Cast", [value.name], [inner], to=narrow))
    else:
        graph.node.append(helper.make_node("Cast", [inner], [value.name], to=TensorProto.FLOAT))


def run(program, name, folder, as_weights):
    """The finished process, the outputs and the expected ones.

    With `as_weights`, every input but the first is stored in the model and every optimization is
    on, as in a real model. Otherwise all are fed, and the reference provider runs the graph.
    """
    model = onnx.ModelProto()
    model.CopyFrom(CASES[name].model)
    graph = model.graph
    inputs, expected = map(to_tensors, CASES[name].data_sets[0])
    while as_weights and len(inputs) > 1 and inputs[-1] is not None:
        graph.initializer.append(inputs.pop())
        graph.initializer[-1].name = graph.input.pop().name
    for value in graph.output:
        widen_edge(graph, value, is_input=False)

    folder.mkdir()
    command = [program, "run", folder / "model.onnx", "--output-dir", folder, "--threads", "1"]
    for index, (value, tensor) in enumerate(zip(graph.input, inputs, strict=True)):
        widen_edge(graph, value, is_input=True)
        if tensor is not None:
            np.save(folder / f"input_{index}.npy", to_array(tensor))
            command += ["--input", f"{value.name}={folder}/input_{index}.npy"]
    onnx.save(model, folder / "model.onnx")
    command += [] if as_weights else ["--reference"]
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=ENVIRONMENT)
    if done.returncode != 0:
        return done, [], []
    outputs = [np.load(folder / f"output_{index}.npy") for index in range(len(expected))]
    if RANDOM & {node.op_type for node in graph.node}:
        outputs = [np.isin(output, (0, 1)).astype(output.dtype) for output in outputs]
        expected = [numpy_helper.from_array(np.ones_like(to_array(each))) for each in expected]
    return done, outputs, expected


@pytest.fixture(scope="module")
def results(request, octet, tmp_path_factory):
    """Starts every selected case, two at a time, since most of their time is spent waiting."""
    folder = tmp_path_factory.mktemp("backend")
    selected = [
        item.callspec.params["name"]
        for item in request.session.items
        if getattr(item, "function", None) is test_node_case
    ]
    pool = ThreadPoolExecutor(2)
    yield {
        name: [
            pool.submit(run, octet.path, name, folder / f"{name}-{as_weights}", as_weights)
            for as_weights in (False, True)
        ]
        for name in selected
    }
    pool.shutdown(cancel_futures=True)


def test_the_list_of_refusals_fits_the_cases():
    assert set(REFUSALS) | set(DIFFERENT) <= set(CASES), f"onnx {onnx.__version__} lacks some"


@pytest.mark.parametrize("name", sorted(CASES))
def test_node_case(name, results, oracle):
    case = CASES[name]
    for future in results[name]:
        done, outputs, expected = future.result()
        if name in REFUSALS:
            assert done.returncode == 1, "it is listed in backend_refusals.txt"
            assert REFUSALS[name] in done.stderr
            continue
        assert done.returncode == 0, done.stderr
        if name in DIFFERENT:
            names = [value.name for value in case.model.graph.input]
            expected = to_tensors(
                oracle(case.model, dict(zip(names, case.data_sets[0][0], strict=True)))
            )
        for got, tensor in zip(outputs, expected, strict=True):
            wanted = to_array(tensor)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if cast := TO_NIBBLES.fullmatch(name):
                source = to_array(to_tensors(case.data_sets[0][0])[0])
                lowest = -8 if cast["type"] == "INT4" else 0
                defined = (source >= lowest) & (source < lowest + 16)
                np.testing.assert_array_equal(got[defined], wanted[defined])
            elif wanted.dtype.kind == "f":
                # The tolerances of onnx's own runner.
                rtol = 2**-6 if tensor.data_type == TensorProto.BFLOAT16 else 1e-3
                atol = 1e-6 if NOISY.fullmatch(name) else 1e-7
                np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol)
            else:
                np.testing.assert_array_equal(got, wanted)
