"""Building from a git URL. Each test compiles all of octet, so only `make test-source` runs them.

They build the checkout's latest commit, without any uncommitted change.
"""

import sys

from doc_samples import samples

from bench.paths import ROOT


def test_fetch_content(shell, workspace):
    commit = shell("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    (workspace / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\n"
        f"add_executable(app {ROOT}/examples/fp32_vs_int8.cpp)\n"
        + samples("docs/embedding.md", "cmake")[1].replace("GIT_TAG main", f"GIT_TAG {commit}")
    )
    shell("cmake", "-B", "build", "-G", "Ninja", f"-DOCTET_URL=file://{ROOT}")
    shell("cmake", "--build", "build")
    report = shell("build/app", "model.onnx", "photos", "validation", "int8.onnx")
    assert "top-1 agreement: 1\n" in report


def test_pip_install(shell, workspace):
    shell(sys.executable, "-m", "venv", "env")
    shell("env/bin/pip", "install", f"git+file://{ROOT}")
    code = "".join(samples("README.md", "python")) + "print(scores.shape)"
    assert shell("env/bin/python", "-c", code) == "(1, 3)\n"
    flags = ("--labels", "labels.txt", "--top", 1)
    shown = shell("env/bin/octet", "classify", "model.int8.onnx", "photos/blue", *flags)
    assert shown.endswith("blue\n")
