"""ONNX's own node tests. Each case passes, or is refused as backend_refusals.txt says."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
NAMES = sorted(folder.name.removeprefix("test_") for folder in CASES.glob("test_*"))
# A copy, because pytest changes the real one while other threads start processes.
ENVIRONMENT = dict(os.environ)

# A .npy file cannot hold these, so they cross the model's edge as float32, which is exact.
NARROW = {TensorProto.BFLOAT16, TensorProto.INT4, TensorProto.UINT4}
# The stored outputs of these are one draw from NumPy's generator, so only their form is checked.
RANDOM = {"Bernoulli", "RandomUniformLike"}

# Where the true result is 0, these store single-precision rounding errors of up to 1.9e-7.
NOISY = {"dft_inverse": 1e-6, "dft_inverse_opset19": 1e-6}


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


def read_tensors(folder, kind, values):
    """The case's inputs or outputs; None stands for a sequence or an optional."""
    return [
        onnx.load_tensor(folder / f"{kind}_{index}.pb")
        if value.type.HasField("tensor_type")
        else None
        for index, value in enumerate(values)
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
    data = CASES / f"test_{name}" / "test_data_set_0"
    model = onnx.load(data.with_name("model.onnx"))
    graph = model.graph
    inputs = read_tensors(data, "input", graph.input)
    expected = read_tensors(data, "output", graph.output)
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
    assert len(NAMES) == 1765, f"onnx {onnx.__version__} is not the release that is pinned"
    assert set(REFUSALS) <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_node_case(name, results):
    for future in results[name]:
        done, outputs, expected = future.result()
        if name in REFUSALS:
            assert done.returncode == 1, "it is listed in backend_refusals.txt"
            assert REFUSALS[name] in done.stderr
            continue
        assert done.returncode == 0, done.stderr
        for got, tensor in zip(outputs, expected, strict=True):
            wanted = to_array(tensor)
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                # The tolerances of onnx's own runner.
                rtol = 2**-6 if tensor.data_type == TensorProto.BFLOAT16 else 1e-3
                np.testing.assert_allclose(got, wanted, rtol=rtol, atol=NOISY.get(name, 1e-7))
            else:
                np.testing.assert_array_equal(got, wanted)
