"""What CMake says about a dependency's version."""

import subprocess

import pytest

from bench.paths import ROOT


@pytest.mark.parametrize(
    ("version", "problem"),
    [("7.6.0", "this is 7.6.0"), (None, "none was found"), ("8.1.0", None), ("13.2.0", None)],
)
def test_a_dependency_that_is_too_old_is_named(tmp_path, version, problem):
    if version:
        (tmp_path / "vectorsConfig.cmake").touch()
        (tmp_path / "vectorsConfigVersion.cmake").write_text(f"set(PACKAGE_VERSION {version})")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(app NONE)\n"
        f'include("{ROOT}/cmake/Versions.cmake")\noctet_find_package(vectors 8.1 libvectors-dev)\n'
    )
    command = ["cmake", "-B", "build", f"-Dvectors_DIR={tmp_path}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode != 0) == bool(problem), done.stderr
    if problem:
        assert f"octet needs vectors 8.1 or newer, but {problem}." in " ".join(done.stderr.split())
