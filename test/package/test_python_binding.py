"""`IOBinding` and `OrtValue`. Where `ort` is a parameter, ONNX Runtime must pass too."""

import numpy as np
import octet
import onnxruntime
import pytest
from image_models import identity, save_model
from onnx import TensorProto, helper

both = pytest.mark.parametrize("ort", [octet, onnxruntime])
X = np.float32([[1, -2, 0], [0, 5, -6]])


@pytest.fixture
def model(tmp_path):
    """The shape of `places` depends on the data."""
    nodes = [
        helper.make_node("Relu", ["x"], ["y"]),
        helper.make_node("NonZero", ["y"], ["places"]),
    ]
    outputs = {"y": ["N", 3], "places": (TensorProto.INT64, [2, None])}
    return str(save_model(tmp_path / "m.onnx", nodes, {"x": ["N", 3]}, outputs))


@both
def test_results_go_to_the_addresses_that_are_bound(model, ort):
    x, y, places = X.copy(), np.zeros_like(X), np.zeros((2, 2), np.int64)
    session = ort.InferenceSession(model)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("places", "cpu", 0, TensorProto.INT64, (2, 2), places.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x *= -1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(y, np.maximum(x, 0))
        np.testing.assert_array_equal(places, np.nonzero(x > 0))
    assert [v.data_ptr() for v in binding.get_outputs()] == [places.ctypes.data, y.ctypes.data]
    assert not np.shares_memory(binding.copy_outputs_to_cpu()[1], y)


def test_an_output_without_memory_is_new_on_each_run(model):
    session = octet.InferenceSession(model)
    binding = session.io_binding()
    binding.bind_output("y")
    results = []
    for x in (X, -X, X[:0]):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        results += [(binding.get_outputs()[0], x)]
    for value, x in results:
        np.testing.assert_array_equal(value.numpy(), np.maximum(x, 0))


@both
def test_a_cache_is_updated_where_it_lies(tmp_path, ort):
    nodes = [helper.make_node("ScatterND", ["past", "row", "new"], ["present"])]
    inputs = {"past": [4, 3], "row": (TensorProto.INT64, [1, 1]), "new": [1, 3]}
    model = save_model(tmp_path / "m.onnx", nodes, inputs, {"present": [4, 3]})
    session, cache = ort.InferenceSession(model), np.zeros((4, 3), np.float32)
    binding, value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(cache)
    binding.bind_ortvalue_input("past", value)
    binding.bind_ortvalue_output("present", value)
    for row, new in enumerate(X):
        binding.bind_cpu_input("row", np.array([[row + 1]]))
        binding.bind_cpu_input("new", new[None])
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(cache, np.pad(X, [(1, 1), (0, 0)]))
    if ort is octet:
        # No copy: the session itself wrote there.
        feeds = list(binding._inputs.items())
        [result] = session._run(None, feeds, None, {"present": value._tensor})
        assert result.address == cache.ctypes.data


def test_a_state_that_cannot_be_updated_in_place_is_still_right(tmp_path):
    nodes = [helper.make_node("Transpose", ["x"], ["y"])]
    session = octet.InferenceSession(
        save_model(tmp_path / "m.onnx", nodes, {"x": [3, 3]}, {"y": [3, 3]})
    )
    state = np.arange(9, dtype=np.float32).reshape(3, 3)
    expected = state.T.copy()
    binding, value = session.io_binding(), octet.OrtValue.ortvalue_from_numpy(state)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(state, expected)


@both
def test_a_value_describes_itself_and_can_be_fed(model, ort):
    value = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    value.update_inplace(X)
    facts = (value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes())
    assert facts == ([2, 3], "tensor(float)", 1, 24)
    assert (value.device_name(), value.is_tensor(), value.has_value()) == ("cpu", True, True)
    session = ort.InferenceSession(model)
    [array] = session.run(["y"], {"x": value})
    [result] = session.run_with_ort_values(["y"], {"x": value})
    np.testing.assert_array_equal([array, result.numpy()], [np.maximum(X, 0)] * 2)


def test_a_value_shares_memory_by_dlpack_and_under_another_type(tmp_path):
    assert np.shares_memory(np.from_dlpack(octet.OrtValue.from_dlpack(X)), X)
    one = octet.OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.uint16([0x3F80]), TensorProto.BFLOAT16
    )
    session = octet.InferenceSession(identity(tmp_path / "m.onnx", [1], TensorProto.BFLOAT16))
    assert session.run(None, {"x": one})[0].tolist() == [1]


def test_a_wrong_binding_is_named_and_writes_nothing(model):
    session = octet.InferenceSession(model)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    frozen = octet.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(24), np.float32))
    for cause, call in {
        "no output is bound": lambda: session.run_with_iobinding(binding),
        "no input 'z'": lambda: binding.bind_cpu_input("z", X),
        "no output 'z'": lambda: binding.bind_output("z"),
        "cuda": lambda: binding.bind_output("y", "cuda"),
        "read-only": lambda: binding.bind_ortvalue_output("y", frozen),
        "and a shape": lambda: binding.bind_output("y", buffer_ptr=X.ctypes.data),
        "0x0 cannot be": lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0),
        r"shape \[-1, 3\]": lambda: binding.bind_input("x", "cpu", 0, np.float32, [-1, 3], 64),
        "from 6 of float64": lambda: frozen.update_inplace(np.zeros(6)),
    }.items():
        with pytest.raises(octet.Error, match=cause):
            call()
    for wrong in (np.zeros((1, 3), np.float32), np.zeros((2, 3), np.int32)):
        binding.bind_ortvalue_output("y", octet.OrtValue.ortvalue_from_numpy(wrong))
        with pytest.raises(octet.InvalidArgumentError, match=r"'y' is tensor\(float\) of shape"):
            session.run_with_iobinding(binding)
        assert not wrong.any()
