"""The installed libraries and program, used from outside the checkout."""

import json
import os
import re
import shlex

import pytest
from doc_samples import pages_with, program, samples
from image_models import save_model
from onnx import helper

from bench.paths import BUILD, ROOT

CXX_HEADERS = ["octet/octet.h", "chrono", "iostream"]
INT8 = "model.int8.onnx"


def build_project(shell, source, build, *options):
    shell("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)
    shell("cmake", "--build", build)
    return build


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("liboctet.so")).parent


@pytest.fixture(scope="module")
def examples(shell, prefix, tmp_path_factory):
    build = tmp_path_factory.mktemp("examples")
    return build_project(shell, ROOT / "examples", build, f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.fixture(scope="module")
def flags(shell, libraries):
    query = ("pkg-config", "--cflags", "--libs", "octet")
    words = shlex.split(shell(*query, PKG_CONFIG_PATH=libraries / "pkgconfig"))
    return [*words, f"-Wl,-rpath,{libraries}"]


@pytest.fixture
def compile_c(shell, flags, workspace):
    """Compiles strict C99 with pkg-config's flags, and returns the program."""

    def build(source):
        strict = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
        shell("cc", *strict, source, "-o", "app", *flags)
        return workspace / "app"

    return build


def test_the_examples_quantize_and_classify(shell, examples, workspace):
    assert shell(examples / "embed", "model.onnx") == "scores: 1x3\n"
    report = shell(examples / "fp32_vs_int8", "model.onnx", "photos", "validation", "int8.onnx")
    assert "top-1 agreement: 1\n" in report
    green = "validation/green/1.png"
    assert shell(examples / "top1", "int8.onnx", "labels.txt", green).startswith("green: 0.9")
    assert shell(examples / "classify_c", "int8.onnx", green) == "class 1\n"


def test_the_cmake_package_quantizes_a_resnet_that_knows_a_cat(shell, examples, resnet):
    shell(examples / "fp32_vs_int8", "resnet.onnx", "few", "few", INT8)
    assert int(shell(examples / "classify_c", INT8, "tabby.jpg").split()[1]) in resnet


def test_the_cxx_samples_run_with_either_library(shell, prefix, workspace):
    (workspace / "app.cpp").write_text(program("docs/embedding.md", "cpp", CXX_HEADERS))
    (workspace / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
        + samples("docs/embedding.md", "cmake")[0]
        + "find_package(octet 0.1 REQUIRED COMPONENTS static)\n"
        + "add_executable(static_app $<TARGET_OBJECTS:app>)\n"
        + "set_target_properties(static_app PROPERTIES LINKER_LANGUAGE CXX)\n"
        + "target_link_libraries(static_app PRIVATE octet::static)\n"
    )
    build = build_project(shell, workspace, workspace / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    for app, is_shared in [("app", True), ("static_app", False)]:
        assert " ms\n" in shell(build / app)
        assert ("liboctet" in shell("ldd", build / app)) == is_shared


def test_the_c_sample_runs(shell, compile_c, workspace):
    source = program("docs/embedding.md", "c", ["octet/c_api.h", "stdio.h"])
    (workspace / "app.c").write_text(source)
    assert shell(compile_c("app.c")).startswith("3 scores")


def test_the_c_interface(shell, compile_c, workspace):
    nodes = [
        helper.make_node("Constant", [], ["order"], value_ints=[3, 2, 1, 0]),
        helper.make_node("Gather", ["x", "order"], ["y"]),
    ]
    save_model(workspace / "flip.onnx", nodes, {"x": [4]}, {"y": [4]})
    assert shell(compile_c(ROOT / "test/package/c_api_test.c")) == "passed\n"


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_every_pages_cxx_samples_run_with_pkg_config(shell, prefix, flags, workspace, page):
    shell(prefix / "bin/octet", "quantize", "model.onnx", "--calibration", "photos", "-o", INT8)
    (workspace / "app.cpp").write_text(program(page, "cpp", CXX_HEADERS))
    shell("c++", "-std=c++20", "app.cpp", "-o", "app", *flags)
    shell(workspace / "app")


def test_the_contributors_samples_compile(shell, workspace):
    (workspace / "new.cpp").write_text("".join(samples("docs/extending.md", "cpp")))
    shell("c++", "-std=c++20", "-fsyntax-only", "new.cpp", f"-I{ROOT}", f"-I{ROOT}/include")


@pytest.mark.parametrize("page", pages_with("sh"))
def test_the_programs_samples_run(shell, prefix, workspace, page):
    for line in "".join(samples(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("octet "):
            shell("sh", "-c", line, PATH=f"{prefix}/bin:{os.environ['PATH']}")


def test_only_the_public_api_is_exported(shell, prefix, libraries):
    headers = "".join(file.read_text() for file in prefix.rglob("*.h"))
    declared = set(re.findall(r"\w+", headers))
    symbols = shell("nm", "-DC", "--defined-only", "-j", libraries / "liboctet.so").splitlines()
    assert "octet_session_run" in symbols
    for symbol in symbols:
        name = re.match(r"(?:[a-z ]+ for )?(octet_\w+|octet(?:::~?\w+)+)", symbol)
        assert name, symbol
        assert set(re.findall(r"\w+", name[1])) <= declared, symbol


def test_the_drop_in_for_onnxruntime_has_a_folder_of_its_own(shell, libraries, workspace):
    client = BUILD / "ortapi" / "client"
    if not client.exists():
        pytest.skip("needs ONNX Runtime's header and library: see docs/building.md")
    folder = libraries / "octet" / "onnxruntime"
    assert not list(libraries.glob("libonnxruntime*"))
    assert {file.resolve().name for file in folder.iterdir()} == {"libonnxruntime.so.1"}
    assert "this is octet" in shell(client, "memory", LD_LIBRARY_PATH=folder)


def test_the_shared_library_is_under_six_megabytes(libraries):
    assert (libraries / "liboctet.so").stat().st_size < 6e6


def test_the_debian_package_quantizes_and_classifies(shell, workspace, resnet):
    shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", workspace / "dist")
    [package] = workspace.glob("dist/*.deb")
    assert "libprotobuf-lite" in shell("dpkg-deb", "--field", package, "Depends")
    shell("dpkg-deb", "--extract", package, "root")
    assert (workspace / "root/usr/include/octet/octet.h").exists()
    octet = workspace / "root/usr/bin/octet"
    shell(octet, "quantize", "resnet.onnx", "--calibration", "few", "-o", INT8, "--method=minmax")
    [result] = json.loads(shell(octet, "classify", INT8, "tabby.jpg", "--json"))
    assert result["top"][0]["index"] in resnet
