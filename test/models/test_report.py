"""The page of `octet compare --report`, as Chromium shows it."""

import json
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from bench.paths import ROOT

HOSTILE = "<img src=x onerror=\"document.title='run'\">&amp;"
# Runs after the page has loaded, and leaves what it finds in place of the page.
PROBE = """<script>onload = () => {
  const all = selector => [...document.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: document.title,
    text: document.body.innerText,
    scripts: document.scripts.length,
    requests: performance.getEntriesByType("resource").length,
    thumbnails: all("img").map(image => image.naturalWidth),
    bars: all("rect.alone").map(bar => bar.getBoundingClientRect().height),
    histograms: all("path.bars").map(path => path.getBoundingClientRect().width),
    ranges: all("rect.covered").length,
    overflow: document.documentElement.scrollWidth - innerWidth,
  });
}</script>"""


def fragile_classifier(path):
    """Its second layer reads a small signal on a huge offset, so quantizing changes classes."""
    random = np.random.default_rng(1)
    second = random.normal(size=(10, 8, 1, 1))
    constants = {
        "w1": random.normal(size=(8, 3, 1, 1)),
        "b1": np.full(8, 3000),
        "w2": second,
        "b2": -3000 * second.sum(axis=(1, 2, 3)),
        "w3": random.normal(size=(10, 10)),
    }
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["a"], name="first"),
        helper.make_node("Conv", ["a", "w2", "b2"], ["b"], name=HOSTILE),
        helper.make_node("GlobalAveragePool", ["b"], ["c"]),
        helper.make_node("Flatten", ["c"], ["d"]),
        helper.make_node("Gemm", ["d", "w3"], ["y"], name="last"),
    ]
    graph = helper.make_graph(
        nodes,
        "fragile",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(value.astype("f4"), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_the_page_shows_everything_and_needs_nothing(octet, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium")
    model, out = fragile_classifier(tmp_path / "m.onnx"), tmp_path / "int8.onnx"
    page, labels, data = tmp_path / "report.html", tmp_path / "labels.txt", ROOT / "assets"
    labels.write_text("".join(f"<i>kind {index}\n" for index in range(10)))
    flags = ("--method", "minmax", "--ignore", "last")
    octet("quantize", model, "--calibration", data, "-o", out, *flags)
    result = octet.json("compare", model, out, "--data", data, "--report", page, "--labels", labels)

    page.write_text(page.read_text() + PROBE)
    browser = [chromium, "--headless", "--no-sandbox", "--disable-background-networking"]
    browser += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1200,800", "--dump-dom"]
    dom = subprocess.check_output([*browser, page.as_uri()], text=True, timeout=300)
    seen = json.loads(unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    assert (seen["title"], seen["scripts"], seen["requests"]) == ("int8.onnx", 1, 0)
    assert seen["overflow"] <= 0
    for text in (HOSTILE, "<i>kind", "an ignore rule names it", result["layers"][0]["kernel"]):
        assert text in seen["text"]
    assert f"{100 * result['top1_agreement']:.1f}%" in seen["text"]
    assert result["changed"]
    assert seen["thumbnails"] == [128] * len(result["changed"])
    assert np.argmax(seen["bars"]) == 1
    assert (len(seen["histograms"]), seen["ranges"]) == (3, 2)
