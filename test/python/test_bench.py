"""The benchmark's own checks: a wrong or failing engine must never pass for a fast one."""

import dataclasses
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from bench import oracle, stepwise
from bench.engines import OCTET, ONNXRUNTIME, Worker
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
    convolution.graph.initializer.append(from_array(FEEDS["w"], "w"))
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
        assert 0 < results[label].milliseconds <= min(results[label].medians)
        assert len(results[label].medians) == PACE.turns
    assert results["broken"].milliseconds is None
    assert "absent.onnx" in results["broken"].problem


def test_wrong_outputs_cost_octet_its_time_and_mark_a_peer(model, expected):
    other = dataclasses.replace(expected, outputs=[expected.outputs[0] * 1.01])
    entrants = {engine: Entrant(engine, lambda: model) for engine in (OCTET, ONNXRUNTIME)}
    results = race(entrants, other, 1, PACE)
    assert results[OCTET].milliseconds is None
    assert results[ONNXRUNTIME].milliseconds > 0
    assert all("outputs are off" in result.problem for result in results.values())


def quantized(octet, folder, text, weights, feeds, *flags):
    """The fp32 and the int8 file of a graph."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    for seed, (name, shape) in enumerate(weights.items()):
        model.graph.initializer.append(from_array(samples.noise(shape, seed) / 8, name))
    fp32, int8 = folder / "fp32.onnx", folder / "int8.onnx"
    onnx.save(model, fp32)
    np.savez(folder / "sample.npz", **feeds)
    octet("quantize", fp32, "-o", int8, *(flags or ("--calibration", folder, "--method", "minmax")))
    return fp32, int8


@pytest.fixture(scope="module", params=["static", "dynamic"])
def network(request, octet, tmp_path_factory):
    layer, shape, flags = {
        "static": ("Conv<pads = [1, 1, 1, 1]>", (32, 32, 3, 3), ()),
        "dynamic": ("MatMul", (32, 32), ("--dynamic",)),
    }[request.param]
    text = f"""g (float[1,32,32,32] x) => (float[1,32,1,1] y) {{
        a = {layer}(x, u)  b = Relu(a)  c = {layer}(b, v)  d = Relu(c)  e = {layer}(d, w)
        y = GlobalAveragePool(e)
    }}"""
    feeds = {"x": samples.noise((1, 32, 32, 32), seed=9)}
    folder = tmp_path_factory.mktemp("network")
    return *quantized(octet, folder, text, dict.fromkeys("uvw", shape), feeds, *flags), feeds


def test_a_quantized_network_is_timed_only_if_every_layer_is_right(network, monkeypatch):
    fp32, int8, feeds = network
    expected = oracle.expect_quantized(fp32, int8, feeds)
    entrants = {OCTET: Entrant(OCTET, lambda: int8)}
    assert race(entrants, expected, 1, PACE)[OCTET].problem is None

    true_outputs = Worker.outputs

    def with_a_wrong_corner(worker):
        outputs = true_outputs(worker)
        for shown in outputs[2:3]:
            shown[0, 0, 0, 0] ^= 16
        return outputs

    monkeypatch.setattr(Worker, "outputs", with_a_wrong_corner)
    result = race(entrants, expected, 1, PACE)[OCTET]
    assert result.milliseconds is None
    assert "levels" in result.problem


def test_a_slight_bias_in_a_layer_or_in_the_outputs_is_refused(octet, network, tmp_path):
    _, int8, feeds = network
    outputs = octet.run(int8, feeds)

    def run(model, bias=0):
        onnx.save(model, tmp_path / "shown.onnx")
        shown = octet.run(tmp_path / "shown.onnx", feeds)
        shown[-1] -= np.minimum(shown[-1], bias)
        return shown

    assert stepwise.check(int8, feeds, outputs, run) is None
    assert "by up to 1 levels" in stepwise.check(int8, feeds, outputs, lambda m: run(m, bias=1))
    assert "outputs are off" in stepwise.check(int8, feeds, [outputs[0] * 1.02], run)


def test_a_useless_quantized_file_does_not_excuse_any_output(model, tmp_path):
    useless = onnx.load(model)
    useless.graph.initializer[0].CopyFrom(from_array(-FEEDS["w"], "w"))
    onnx.save(useless, tmp_path / "useless.onnx")
    expected = oracle.expect_quantized(model, tmp_path / "useless.onnx", {"x": FEEDS["x"]})
    assert expected.fault([0 * expected.outputs[0]])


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
