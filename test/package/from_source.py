"""Building from a git URL. Each test compiles all of octet, so only `make test-source` runs them.

They build the checkout's latest commit, without any uncommitted change.
"""

import json
import sys

from doc_samples import samples

from bench.paths import ROOT


def test_fetch_content(shell, workspace, resnet):
    commit = shell("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    (workspace / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\n"
        f"add_executable(app {ROOT}/examples/fp32_vs_int8.cpp)\n"
        + samples("docs/embedding.md", "cmake")[1].replace("GIT_TAG main", f"GIT_TAG {commit}")
        + f"add_executable(top1 {ROOT}/examples/top1.cpp)\n"
        + "target_link_libraries(top1 PRIVATE octet::octet)\n"
    )
    shell("cmake", "-B", "build", "-G", "Ninja", f"-DOCTET_URL=file://{ROOT}")
    shell("cmake", "--build", "build")
    shell("build/app", "resnet.onnx", "few", "few", "int8.onnx")
    (workspace / "numbers.json").write_text(json.dumps([str(i) for i in range(1000)]))
    shown = shell("build/top1", "int8.onnx", "numbers.json", "tabby.jpg")
    assert int(shown.split(":")[0]) in resnet


def test_pip_install(shell, workspace, resnet):
    shell(sys.executable, "-m", "venv", "env")
    shell("env/bin/pip", "install", f"git+file://{ROOT}")
    code = "".join(samples("README.md", "python")) + "print(scores.shape)"
    assert shell("env/bin/python", "-c", code) == "(1, 3)\n"
    shell("env/bin/octet", "quantize", "resnet.onnx", "--calibration", "few", "-o", "int8.onnx")
    [result] = json.loads(shell("env/bin/octet", "classify", "int8.onnx", "tabby.jpg", "--json"))
    assert result["top"][0]["index"] in resnet
