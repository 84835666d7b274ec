"""The race on changing shapes: its inputs, its arithmetic, and that wrong outputs cannot win."""

import dataclasses

import numpy as np
import onnx
import pytest

from bench import changing
from bench.engines import LLAMA, OCTET, ONNXRUNTIME, OPENVINO
from bench.paths import LIBRARY
from bench.race import Pace
from bench.run import Run
from bench.stream_race import Record, Setup, course_for, race_stream
from bench.zoo import streams
from bench.zoo.streams import NEW_SHAPE, REPEATED_SHAPE, Call, Stream

SETUPS = {engine: Setup(engine, LIBRARY) for engine in (OCTET, ONNXRUNTIME)}


def rows(value, count=1):
    return np.full((count, 2), value, np.float32)


@pytest.fixture
def course(tmp_path):
    """A decoder in miniature, whose cache gains a row with each call."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[n,2] x, float[p,2] past) => (float[t,2] present) {
            present = Concat<axis = 0>(past, x)
        }
    """)
    onnx.save(model, tmp_path / "model.onnx")
    turns = [
        [Call({"x": rows(1), "past": rows(0, count=0)})],
        [Call({"x": rows(2)}, ("token", NEW_SHAPE)), Call({"x": rows(3)}, (REPEATED_SHAPE,))],
        [Call({"x": rows(4)}, ("token",))],
    ]
    stream = Stream("toy", lambda: tmp_path / "model.onnx", lambda: turns, ("token",))
    with course_for(dataclasses.replace(stream, carried={"past": "present"})) as course:
        yield course


def test_sentence_lengths_are_log_normal_within_bounds():
    lengths = streams.sentence_lengths(20_000)
    assert (min(lengths), np.median(lengths), max(lengths)) == (5, 24, 256)
    assert np.log(lengths).std() == pytest.approx(0.7, abs=0.02)


def test_a_shape_counts_as_new_only_the_first_time():
    met = set()
    calls = [call for turn in streams.single_sentences() for call in turn]
    for call in calls[1:]:
        shape = call.feeds["input_ids"].shape
        assert shape != calls[0].feeds["input_ids"].shape
        assert (NEW_SHAPE in call.tags) == (shape not in met)
        met.add(shape)
    assert sum("sentence" in call.tags for call in calls) == streams.SENTENCES
    assert sum(REPEATED_SHAPE in call.tags for call in calls) == len(met)


def test_the_cache_is_fed_back_and_a_failing_engine_is_reported(course):
    assert course.expected[-1][0].outputs[0][:, 0].tolist() == [1, 2, 3, 4]
    broken = Setup(OCTET, LIBRARY.with_name("absent.so"))
    records = race_stream(course, SETUPS | {"broken": broken}, threads=1, rounds=2)
    for engine in SETUPS:
        assert records[engine].problem is None
        assert len(records[engine].calls) == 4
    assert course.mean(records["broken"], "token") is None
    assert "absent.so" in records["broken"].problem


def test_wrong_outputs_in_one_turn_cost_octet_its_time_and_mark_a_peer(course):
    course.expected[1][0].outputs[0][-1] *= 1.01
    records = race_stream(course, SETUPS, threads=1, rounds=1)
    assert course.mean(records[OCTET], "token") is None
    assert course.mean(records[ONNXRUNTIME], "token") > 0
    assert all("outputs are off" in record.problem for record in records.values())


@pytest.mark.parametrize(("fp32_scale", "tolerance"), [(1.25, 0.4), (100.0, 0.5)])
def test_a_quantized_file_is_allowed_twice_its_error_but_never_zeros(course, fp32_scale, tolerance):
    model = onnx.load(course.stream.file())
    model.graph.node[0].input[1] = "scaled"
    model.graph.node.insert(0, onnx.helper.make_node("Mul", ["x", "scale"], ["scaled"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(rows(fp32_scale), "scale"))
    fp32 = course.stream.file().with_name("fp32.onnx")
    onnx.save(model, fp32)
    with course_for(dataclasses.replace(course.stream, fp32=lambda: fp32)) as quantized:
        (expected,) = quantized.expected[-1]
    assert expected.tolerance == pytest.approx(tolerance)
    assert expected.fault([np.zeros((4, 2))])


def test_ratios_are_against_the_faster_peer_and_leave_out_the_warm_up(course):
    times = {
        OCTET: [900, 3, 2, 1],
        ONNXRUNTIME: [0, 8, 8, 8],
        OPENVINO: [0, 5, 1, 5],
        changing.SKIPPING: [0, 1, 1, 1],
    }
    records = {label: Record(sum(calls), calls=calls) for label, calls in times.items()}
    run = Run([], [1], Pace())
    columns = list(changing.ENGINES.values())
    changing.report(run, course, 1, records, columns)
    assert run.table.rows[0][f"{LLAMA}, ms"] == ""  # The first row gives the table its columns.
    assert [row["Lead"] for row in run.table.rows] == ["2.50", "5.00"]
    assert run.table.notes[0].endswith("octet 1.50, ONNX Runtime 1.00, OpenVINO 5.00.")
    assert not run.table.octet_failed

    changing.report(run, course, 1, records | {changing.SKIPPING: Record(None, "wrong")}, columns)
    assert run.table.rows[-1]["octet, ms"] == "failed"
    assert run.table.octet_failed
