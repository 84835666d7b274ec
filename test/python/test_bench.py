"""The benchmark's own checks: a wrong or failing engine must never pass for a fast one."""

import dataclasses
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from bench import oracle
from bench.engines import OCTET, ONNXRUNTIME
from bench.race import Entrant, Pace, race
from bench.report import rewrite_block, speedup_chart
from bench.zoo import samples

PACE = Pace(turns=2, turn_ms=1)
FEEDS = {"x": samples.noise((2, 4, 8, 8), seed=0), "w": samples.noise((6, 2, 3, 3), seed=1)}


@pytest.fixture
def model(tmp_path):
    convolution = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[n,4,8,8] x) => (float[n,6,6,6] y) { y = Conv<group = 2>(x, w) }
    """)
    convolution.graph.initializer.append(onnx.numpy_helper.from_array(FEEDS["w"], "w"))
    onnx.save(convolution, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def expected(model):
    return oracle.expect_same(model, {"x": FEEDS["x"]})


def test_a_failing_peer_is_reported_and_the_race_goes_on(model, expected):
    entrants = {
        "ours": Entrant(OCTET, lambda: model),
        "theirs": Entrant(ONNXRUNTIME, lambda: model),
        "broken": Entrant(OCTET, lambda: model.with_name("absent.onnx")),
    }
    results = race(entrants, expected, 2, PACE)
    for label in ("ours", "theirs"):
        assert results[label].problem is None
        assert 0 < results[label].milliseconds < float("inf")
    assert results["broken"].milliseconds is None
    assert "absent.onnx" in results["broken"].problem


def test_wrong_outputs_cost_octet_its_time_and_mark_a_peer(model, expected):
    other = dataclasses.replace(expected, outputs=[expected.outputs[0] * 1.01])
    entrants = {engine: Entrant(engine, lambda: model) for engine in (OCTET, ONNXRUNTIME)}
    results = race(entrants, other, 1, PACE)
    assert results[OCTET].milliseconds is None
    assert results[ONNXRUNTIME].milliseconds > 0
    assert all("outputs are off" in result.problem for result in results.values())


@pytest.mark.parametrize("wrong", [[], [np.ones((1, 3))], [np.array([1, np.nan, 1])]])
def test_missing_misshapen_or_nan_outputs_are_infinitely_wrong(wrong):
    assert oracle.relative_error(wrong, [np.ones(3)]) == float("inf")


def test_multiply_adds_of_a_grouped_convolution(model, expected):
    assert oracle.multiply_adds(model, expected.feeds) == (2 * 6 * 6 * 6) * (2 * 3 * 3)


def test_only_the_marked_block_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    template = (
        "<!-- bench:a -->\n{}\n<!-- /bench -->\nprose\n<!-- bench:b -->\nb\n<!-- /bench -->\n"
    )
    page.write_text(template.format("old"))
    rewrite_block(page, "a", r"new \1")
    assert page.read_text() == template.format(r"new \1")
    with pytest.raises(SystemExit, match="bench:c"):
        rewrite_block(page, "c", "text")


def test_chart_keeps_names_as_text():
    chart = ElementTree.fromstring(speedup_chart({"<a&b>": {1: 2.5, 2: 0.5}}))
    assert {"<a&b>", "2.50", "0.50"} <= set(chart.itertext())
