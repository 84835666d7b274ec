"""tools/tidy.py saves time by grouping and skipping files; neither may hide a finding."""

import shutil
import subprocess
import sys

import pytest

from bench.paths import ROOT

CLEAN = "inline int sign(int x) { return x < 0; }\n"
FAULTY = "inline int sign(int x) { if (x < 0) { return 1; } else { return 0; } }\n"


@pytest.fixture
def project(tmp_path):
    if not shutil.which("clang-tidy"):
        pytest.skip("needs clang-tidy: run `make lint`")
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(p CXX)\n"
        "set(CMAKE_EXPORT_COMPILE_COMMANDS ON)\nadd_library(p code/a.cpp code/b.cpp)\n"
    )
    code = tmp_path / "code"
    code.mkdir()
    (code / "sign.h").write_text(CLEAN)
    (code / "a.cpp").write_text("static int own = 1;\nint a() { return own; }\n")
    (code / "b.cpp").write_text('#include "sign.h"\nstatic int own = 2;\nint b() { return own; }\n')
    subprocess.run(["cmake", "-G", "Ninja", "-B", "build"], cwd=tmp_path, check=True)
    return tmp_path


def tidy(project):
    subprocess.run(["ninja", "-C", "build"], cwd=project, check=True)
    command = [sys.executable, ROOT / "tools/tidy.py", "--build", "build", "--cache", "passed"]
    return subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)


def test_clashing_names_pass_and_a_changed_header_is_checked_again(project):
    first = tidy(project)
    assert first.returncode == 0, first.stdout + first.stderr
    assert "2 of 2" in first.stdout
    assert "0 of 2" in tidy(project).stdout

    (project / "code/sign.h").write_text(FAULTY)
    for _ in range(2):
        failed = tidy(project)
        assert failed.returncode == 1
        assert "1 of 2" in failed.stdout
        assert "readability-else-after-return" in failed.stdout


@pytest.mark.parametrize("file", ["examples/a.c", "examples/a.cpp", "python/native/a.cpp"])
def test_clients_with_builds_of_their_own_are_checked(project, file):
    if file.startswith("python"):
        pytest.importorskip("nanobind", reason="needs nanobind: run `make lint`")
    (project / file).parent.mkdir(parents=True)
    (project / file).write_text(FAULTY)
    failed = tidy(project)
    assert f"{file} fails" in failed.stdout
    assert "readability-else-after-return" in failed.stdout
