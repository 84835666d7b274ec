"""`octet.InferenceSession` from the built wheel, against ONNX Runtime's."""

import importlib.metadata
import json
import multiprocessing
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import octet
import octet.backend
import onnx
import onnxruntime
import pytest
from image_models import identity, save_model
from onnx import TensorProto, helper

from bench.paths import CACHE

IMAGE = np.random.default_rng(0).normal(size=(2, 3, 224, 224)).astype(np.float32)


@pytest.fixture
def session(workspace):
    return octet.InferenceSession("model.onnx", octet.SessionOptions(intra_op_num_threads=2))


@pytest.fixture
def slow_session(tmp_path):
    """Takes minutes, in thousands of short steps."""
    nodes = [helper.make_node("MatMul", [f"x{i}", "x0"], [f"x{i + 1}"]) for i in range(5000)]
    model = save_model(tmp_path / "slow.onnx", nodes, {"x0": [800, 800]}, {"x5000": [800, 800]})
    session = octet.InferenceSession(model, octet.SessionOptions(intra_op_num_threads=1))
    return session, {"x0": np.eye(800, dtype=np.float32)}


def test_changing_the_import_is_the_whole_migration(workspace):
    model = onnx.load("model.onnx")
    model.producer_name, model.model_version, model.doc_string = "maker", 7, "text"
    helper.set_model_props(model, {"licence": "MIT"})
    onnx.save(model, "model.onnx")

    def application(ort, source):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = ort.InferenceSession(
            source, sess_options=options, providers=["CPUExecutionProvider"]
        )
        meta = session.get_modelmeta()
        facts = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        facts += [meta.producer_name, meta.graph_name, meta.version, meta.description]
        facts += [meta.custom_metadata_map, session.get_providers(), ort.get_device()]
        facts += [session._model_path, session._providers, session._provider_options]
        ort.disable_telemetry_events()
        session.disable_fallback()
        run_options = ort.RunOptions()
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        facts.append(run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage"))
        return facts, session.run(["scores"], {"input": IMAGE}, run_options)

    for source in ("model.onnx", Path("model.onnx"), model.SerializeToString()):
        facts, outputs = application(octet, source)
        expected_facts, expected = application(onnxruntime, source)
        assert facts == expected_facts
        np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_a_missing_provider_is_a_warning(workspace):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        octet.InferenceSession("model.onnx", providers=[("CUDAExecutionProvider", {})])


@pytest.mark.parametrize("name", ["FLOAT16", "BFLOAT16", "DOUBLE", "BOOL", "INT8", "UINT64"])
def test_arrays_keep_their_type(tmp_path, name):
    element_type = getattr(TensorProto, name)
    array = np.array([0, 1, 3]).astype(helper.tensor_dtype_to_np_dtype(element_type))
    session = octet.InferenceSession(identity(tmp_path / "m.onnx", [3], element_type))
    [result] = session.run(None, {"x": array})
    assert (result.dtype, result.tolist()) == (array.dtype, array.tolist())


def test_any_layout_of_array_will_do(tmp_path):
    session = octet.InferenceSession(identity(tmp_path / "m.onnx", ["rows", "columns"]))
    base = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1).reshape(3, 4)
    broadcast = np.broadcast_to(base[0], (2, 4))
    for value in (
        base.T,
        base[::-1, ::2],
        base.astype(">f4"),
        unaligned,
        broadcast,
        base[:0],
        [[1]],
    ):
        [result] = session.run(None, {"x": value})
        np.testing.assert_array_equal(result, value)
        assert not np.shares_memory(result, base)
    scalar = octet.InferenceSession(identity(tmp_path / "m.onnx", []))
    assert scalar.run(None, {"x": np.float32(3)})[0].shape == ()


def test_a_contiguous_input_is_not_copied():
    assert np.shares_memory(octet._arrays.to_array(octet._arrays.to_tensor(IMAGE, "x")), IMAGE)


def test_a_result_is_the_callers_own(tmp_path):
    nodes = [helper.make_node("Identity", ["c"], ["y"])]
    model = save_model(tmp_path / "m.onnx", nodes, {}, {"y": [2]}, {"c": np.float32([1, 2])})
    session = octet.InferenceSession(model)
    session.run(None, {})[0][:] = 9
    [result] = session.run(None, {})
    del session
    assert result.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("outputs", "feed", "cause"),
    [
        (None, {}, "'input' is missing"),
        (None, {"input": IMAGE.astype(float)}, "float64"),
        (None, {"input": IMAGE[0]}, "3x224x224"),
        (None, {"input": np.array(["text"])}, "cannot take"),
        (["logit"], {"input": IMAGE}, "outputs are 'scores'"),
    ],
)
def test_a_wrong_call_is_named_and_the_session_still_works(session, outputs, feed, cause):
    with pytest.raises(octet.InvalidArgumentError, match=cause):
        session.run(outputs, feed)
    assert session.run(None, {"input": IMAGE})[0].shape == (2, 3)


def test_each_kind_of_failure_has_its_class(tmp_path):
    with pytest.raises(OSError, match="missing"):
        octet.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(octet.InvalidModelError):
        octet.InferenceSession(b"<html>")
    nodes = [helper.make_node("Frobnicate", ["x"], ["y"])]
    with pytest.raises(octet.UnsupportedError, match="Frobnicate"):
        octet.InferenceSession(save_model(tmp_path / "m.onnx", nodes, {"x": [1]}, {"y": [1]}))


def test_the_memory_limit_is_passed_on(workspace):
    session = octet.InferenceSession(
        "model.onnx", octet.SessionOptions(limits=octet.Limits(max_memory=10_000))
    )
    with pytest.raises(octet.LimitExceededError):
        session.run(None, {"input": IMAGE})


def test_a_wrong_option_is_named(workspace):
    with pytest.raises(octet.InvalidArgumentError, match="max_memory cannot be '1 GB'"):
        octet.InferenceSession(
            "model.onnx", octet.SessionOptions(limits=octet.Limits(max_memory="1 GB"))
        )


def test_threads_share_a_session(session):
    feeds = [{"input": IMAGE[: 1 + i % 2] * i} for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed)[0], feeds))
    for feed, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(result, session.run(None, feed)[0])


# Both timers can only fire if the run has released the GIL.
def test_terminate_stops_a_run(slow_session):
    session, feed = slow_session
    options = octet.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(octet.CancelledError):
        session.run(None, feed, options)


def interrupted(work):
    """The statement that Ctrl-C arrives in."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as interrupt:
        work()
    signal.signal(signal.SIGINT, previous)
    return str(interrupt.traceback[-1].statement)


def test_ctrl_c_stops_a_run(slow_session):
    session, feed = slow_session
    assert "_session.run(" in interrupted(lambda: session.run(None, feed))


def test_ctrl_c_stops_a_profile(session):
    # The trace is saved after the last run, which is minutes away.
    where = interrupted(lambda: session.profile({"input": IMAGE}, 10**6, "trace.json"))
    assert "_session.profile(" in where
    assert not Path("trace.json").exists()


def test_a_profile_gives_each_step_a_time(session):
    steps = session.profile({"input": IMAGE}, 3)
    assert [step.name for step in steps] == [step.name for step in session.steps({"input": IMAGE})]
    assert sum(step.median_ms for step in steps) > 0


def test_names_need_not_be_utf8(tmp_path):
    nodes = [helper.make_node("Relu", ["in@"], ["out@"], name="node@")]
    shapes = ({"in@": ["dim@"]}, {"out@": ["dim@"]})
    model = save_model(tmp_path / "m.onnx", nodes, *shapes, metadata={"key@": "value@"})
    latin1 = re.sub(rb"(?<=[a-z]{2})@", b"\xe9", model.read_bytes())
    session = octet.InferenceSession(latin1)
    [source], [result] = session.get_inputs(), session.get_outputs()
    assert os.fsencode(source.name) == b"in\xe9"
    assert source.shape == ["dim\udce9"]
    assert session.get_modelmeta().custom_metadata_map == {"key\udce9": "value\udce9"}
    assert session.run([result.name], {source.name: [-1, 2]})[0].tolist() == [0, 2]
    assert session.steps({source.name: [1]})
    with pytest.raises(octet.InvalidArgumentError, match="missing"):
        session.run(None, {})


def test_a_run_compares_no_name_with_every_output(tmp_path):
    class Name(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Name.comparisons += 1
            return str.__eq__(self, other)

    names = [f"y{i}" for i in range(500)]
    nodes = [helper.make_node("Split", ["x"], names)]
    model = save_model(tmp_path / "m.onnx", nodes, {"x": [500]}, {name: [1] for name in names})
    results = octet.InferenceSession(model).run([*map(Name, names[::-1])], {"x": range(500)})
    assert np.concatenate(results).tolist() == [*range(500)][::-1]
    assert Name.comparisons < 5 * len(names)


class Tagged(octet.InferenceSession):
    def __init__(self, tag):
        super().__init__("model.onnx")
        self.tag = tag


class Reloading(Tagged):
    """Pickles itself as subclasses of ONNX Runtime's session have to."""

    def __getstate__(self):
        return {"tag": self.tag}

    def __setstate__(self, state):
        self.__init__(state["tag"])


@pytest.mark.parametrize("kind", [Tagged, Reloading])
def test_a_subclass_can_be_pickled(session, kind):
    copy = pickle.loads(pickle.dumps(kind("mine")))
    assert (type(copy), copy.tag, copy._model_path) == (kind, "mine", "model.onnx")
    np.testing.assert_array_equal(*(s.run(None, {"input": IMAGE}) for s in (copy, session)))


def test_run_async_calls_back_with_the_outputs_or_the_error(session):
    calls = queue.SimpleQueue()
    for feed in ({"input": IMAGE}, {}):
        session.run_async(["scores"], feed, lambda *given: calls.put(given), len(feed))
    (none, _, error), (outputs, _, no_error) = sorted(
        (calls.get(timeout=60) for _ in range(2)), key=lambda call: call[1]
    )
    np.testing.assert_array_equal(outputs, session.run(None, {"input": IMAGE}))
    assert (none, no_error) == ([], "")
    assert "'input' is missing" in error


def test_onnx_runtimes_own_options_are_taken(workspace):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_session_config_entry("octet.skip_padding", "1")
    session = pickle.loads(pickle.dumps(octet.InferenceSession("model.onnx", options)))
    taken = session.get_session_options()
    assert (taken.intra_op_num_threads, taken.skip_padding) == (3, True)
    assert session.run(None, {"input": IMAGE}, onnxruntime.RunOptions())[0].shape == (2, 3)


@pytest.mark.parametrize("ort", [octet, onnxruntime])
def test_a_free_dimension_can_be_fixed(workspace, ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("N", 2)
    session = ort.InferenceSession("model.onnx", options)
    options.add_free_dimension_override_by_name("N", 1)
    assert [x.shape[0] for x in session.get_inputs() + session.get_outputs()] == [2, 2]
    assert session.run(None, {"input": IMAGE})[0].shape == (2, 3)
    with pytest.raises(Exception, match=r"fixed at 2|Expected: 2"):
        session.run(None, {"input": IMAGE[:1]})


def test_what_would_change_results_is_not_ignored(workspace):
    options = octet.SessionOptions(optimized_model_filepath="optimized.onnx")
    for call in (
        lambda: octet.set_seed(1),
        lambda: options.add_free_dimension_override_by_denotation("DATA_BATCH", 1),
        lambda: options.add_initializer("weights", None),
        lambda: options.register_custom_ops_library("libops.so"),
    ):
        with pytest.raises(octet.UnsupportedError):
            call()
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        octet.InferenceSession("model.onnx", options)


def test_a_pickle_needs_no_file(session):
    pickled = pickle.dumps(session)
    os.remove("model.onnx")
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert copy.get_session_options().intra_op_num_threads == 2
    np.testing.assert_array_equal(*(s.run(None, {"input": IMAGE}) for s in (copy, session)))
    with pytest.raises(octet.FileError, match="changed or is gone"):
        pickle.dumps(session)


def test_a_pickle_finds_external_data(session):
    onnx.save(onnx.load("model.onnx"), "split.onnx", save_as_external_data=True, size_threshold=0)
    copy = pickle.loads(pickle.dumps(octet.InferenceSession("split.onnx")))
    np.testing.assert_array_equal(*(s.run(None, {"input": IMAGE}) for s in (copy, session)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_run(session):
    [expected] = session.run(None, {"input": IMAGE})

    def run_again():
        np.testing.assert_array_equal(session.run(None, {"input": IMAGE})[0], expected)

    child = multiprocessing.get_context("fork").Process(target=run_again, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_profiling_writes_a_trace(workspace):
    session = octet.InferenceSession("model.onnx", octet.SessionOptions(enable_profiling=True))
    session.run(None, {"input": IMAGE})
    events = json.loads(Path(session.end_profiling()).read_text())["traceEvents"]
    assert [e["name"] for e in events] == [step.name for step in session.steps({"input": IMAGE})]


def test_the_onnx_backend(workspace, oracle):
    model = onnx.load("model.onnx")
    [expected] = oracle(model, {"input": IMAGE})
    np.testing.assert_allclose(
        octet.backend.prepare(model).run([IMAGE])["scores"], expected, atol=1e-5
    )
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert octet.backend.run_node(node, [np.float32([1, 5]), np.float32(2)])[0].tolist() == [1, 2]
    assert not octet.backend.supports_device("CUDA")


@pytest.mark.parametrize("order", ["octet, onnx, onnxruntime", "onnxruntime, onnx, octet"])
def test_it_imports_beside_other_copies_of_onnx(shell, workspace, order):
    code = f"import {order}; model = onnx.load('model.onnx').SerializeToString()\n"
    code += "print(octet.InferenceSession(model).get_inputs())"
    assert "tensor(float)" in shell(sys.executable, "-c", code)


@pytest.mark.parametrize("order", ["octet, torch, onnxruntime", "torch, onnxruntime, octet"])
def test_it_imports_beside_torch(shell, workspace, order):
    if not any(CACHE.glob("venv-bench/lib/*/site-packages/torch")):
        pytest.skip("needs PyTorch: run `make torch-venv`")
    code = f"import {order}; x = torch.ones(1, 3, 224, 224)\n"
    code += "print(octet.InferenceSession('model.onnx').run(None, {'input': x.numpy()})[0].shape)"
    site = Path(octet.__file__).parent.parent
    assert shell(CACHE / "venv-bench/bin/python", "-c", code, PYTHONPATH=site) == "(1, 3)\n"


def test_the_wheel_keeps_to_the_stable_abi_where_it_can():
    assert (".abi3." in octet._native.__file__) == (sys.version_info >= (3, 12))


def test_a_killed_quantize_leaves_no_copy_of_the_model(workspace):
    code = """import octet, os, pathlib
def samples():
    yield os.kill(os.getpid(), 9)
octet.quantize(pathlib.Path("model.onnx").read_bytes(), samples(), "int8.onnx")"""
    os.mkdir("temporary")
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": "temporary"})
    assert (done.returncode, os.listdir("temporary")) == (-signal.SIGKILL, [])


def test_the_wheel_brings_its_own_libraries_and_the_program(shell):
    linked = shell("ldd", octet._native.__file__).splitlines()
    [protobuf] = [line for line in linked if "protobuf" in line]
    assert "octet_runtime.libs" in protobuf
    version = shell(Path(sys.executable).with_name("octet"), "--version")
    assert version == f"octet {octet.__version__}\n"
    assert importlib.metadata.version("octet-runtime") == octet.__version__
