"""The sections of the benchmark. Each fills one table of the docs."""

import contextlib
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from bench import machine, oracle
from bench.changing import changing
from bench.engines import OCTET, ONNXRUNTIME, OPENVINO, EngineError, Worker
from bench.frames import frames
from bench.paths import LIBRARY
from bench.race import Entrant, Pace, Result, check_outputs, failure_recorded, race
from bench.report import count_of_threads
from bench.run import Run, Work, figure, on_one_file
from bench.zoo import exported, image_models, published
from bench.zoo.dynamic import MODELS as DYNAMIC_MODELS
from bench.zoo.image_models import ImageModel
from bench.zoo.matmul import MatMul
from bench.zoo.operators import OPERATORS, Operator
from bench.zoo.streams import STREAMS

Stored = exported.Network | published.Published | published.MiniLm | Operator

CLASSIFIERS = [ImageModel(name) for name in image_models.CLASSIFIERS]
LARGE_BATCH = 8
BATCHED = [ImageModel(name) for name in ("resnet18", "mobilenet_v2", "efficientnet_b0")]
RESHAPED = [
    ImageModel("resnet18", 160),
    ImageModel("resnet18", 320),
    ImageModel("mobilenet_v2", 128),
    ImageModel("mobilenet_v2", 300),
    ImageModel("mobilenet_v3_small"),
    ImageModel("shufflenet_v2_x0_5"),
]
NEWER = [
    ImageModel("convnext_tiny"),
    ImageModel(image_models.TRANSFORMER),
    ImageModel("pyramid_detector", 640),
    ImageModel("unet", 256),
    ImageModel("deeplabv3", 512),
]
MATMULS = [
    MatMul(197, 768, 3072),
    MatMul(197, 3072, 768),
    MatMul(197, 768, 3072, variable_b=True),
    MatMul(197, 768, 3072, batch=(4,)),
    MatMul(197, 768, 3072, batch=(4,), variable_b=True),
    MatMul(197, 64, 197, batch=(12,), variable_b=True),
]
STARTED = [ImageModel("resnet50"), ImageModel("mobilenet_v2")]
EXPORTED: list[Stored] = [*exported.NETWORKS, published.MiniLm()]
MODEL_NAMES = sorted(
    {
        model.name
        for model in (
            *CLASSIFIERS,
            *RESHAPED,
            *NEWER,
            *MATMULS,
            *OPERATORS,
            *STREAMS,
            *EXPORTED,
            *published.THIRD_PARTY,
        )
    }
)


@functools.cache
def _expect_int8(model: ImageModel, batch: int = 1) -> oracle.Expectation:
    return oracle.expect_quantized(model.fp32(), model.onnxruntime_int8(), model.feeds(batch))


@functools.cache
def _multiply_adds(model: ImageModel) -> int:
    return oracle.multiply_adds(model.fp32(), model.feeds())


def peak(run: Run) -> None:
    """the machine's peak multiply-add rates"""
    for isa, kind in machine.peaks(run.threads[0]):
        rates = {
            f"GMAC/s, {count_of_threads(threads)}": figure(machine.peaks(threads)[isa, kind])
            for threads in run.threads
        }
        run.table.add({"Instruction set": isa, "Type": kind, **rates})


def _race_int8(run: Run, models: Iterable[ImageModel], isa: str | None = None) -> None:
    for model in run.chosen(models):
        run.race(model.name, on_one_file(model.onnxruntime_int8, isa), _expect_int8(model))
    run.note_means()


def int8(run: Run) -> None:
    """ten classifiers; every engine runs the file that ONNX Runtime quantized"""
    _race_int8(run, CLASSIFIERS)


def newer(run: Run) -> None:
    """the same race on ConvNeXt, a transformer, a detector and two segmenters"""
    _race_int8(run, NEWER)


def vnni(run: Run) -> None:
    """the int8 race with every engine held to AVX-512 VNNI"""
    if not machine.peak("int8", run.threads[0], "avx512vnni"):
        run.table.note("This CPU has no AVX-512 VNNI.")
        return
    _race_int8(run, CLASSIFIERS, "avx512vnni")


def pipelines(run: Run) -> None:
    """the same classifiers; every engine runs the file from its own quantizer; only on request"""
    for model in run.chosen(CLASSIFIERS):
        entrants = {
            OCTET: Entrant(OCTET, model.octet_int8),
            ONNXRUNTIME: Entrant(ONNXRUNTIME, model.onnxruntime_int8),
            OPENVINO: Entrant(OPENVINO, model.nncf_int8),
        }
        run.race(model.name, entrants, _expect_int8(model))
    run.note_means()


def files(run: Run) -> None:
    """octet alone, on the file from its own quantizer and on the one from ONNX Runtime's"""
    for model in run.chosen([*CLASSIFIERS, *NEWER]):
        entrants = {
            OCTET: Entrant(OCTET, model.octet_int8),
            f"{ONNXRUNTIME}'s file": Entrant(OCTET, model.onnxruntime_int8),
        }
        run.race(model.name, entrants, _expect_int8(model))
    run.note_means()


def fp32(run: Run) -> None:
    """the classifiers and the newer networks in fp32"""
    for model in run.chosen([*CLASSIFIERS, *NEWER]):
        expected = oracle.expect_same(model.fp32(), model.feeds())
        run.race(model.name, on_one_file(model.fp32), expected)
    run.note_means()


def avx2(run: Run) -> None:
    """the int8 race with every engine held to AVX2"""
    if not machine.peak("int8", run.threads[0], "avx2"):
        run.table.note("This CPU has no AVX2.")
        return
    _race_int8(run, CLASSIFIERS, "avx2")

    probe = MatMul(64, 64, 64, extreme=True)
    expected = oracle.expect_same(probe.file(), probe.feeds())
    results = race(on_one_file(probe.file, "avx2"), expected, 1, Pace(turns=1, turn_ms=0))
    verdicts = [
        f"{label} {'saturates' if result.problem else 'is exact'}"
        for label, result in results.items()
        if result.milliseconds
    ]
    run.table.note(f"On a matrix product of 255s and 127s: {', '.join(verdicts)}.")
    run.note_problems(probe.name, {OCTET: results[OCTET]})


def shapes(run: Run) -> None:
    """int8 at other batch sizes, resolutions and widths"""
    cases = [(model, batch) for model in run.chosen(BATCHED) for batch in (1, LARGE_BATCH)]
    for model, batch in cases + [(model, 1) for model in run.chosen(RESHAPED)]:
        name = f"{model.name}, {batch}x3x{model.size}x{model.size}"
        entrants = on_one_file(model.onnxruntime_int8)
        work = Work(batch * _multiply_adds(model), "int8")
        run.race(name, entrants, _expect_int8(model, batch), work, images=batch)


def matmul(run: Run) -> None:
    """int8 matrix products at a transformer's sizes"""
    for product in run.chosen(MATMULS):
        expected = oracle.expect_same(product.file(), product.feeds())
        entrants = on_one_file(product.file)
        run.race(product.name, entrants, expected, Work(product.multiply_adds, "int8"))


def _race_onnxruntime(run: Run, models: Iterable[Stored]) -> None:
    for model in run.chosen(models):
        entrants = {engine: Entrant(engine, model.file) for engine in (OCTET, ONNXRUNTIME)}
        run.race(model.name, entrants, oracle.expect_same(model.file(), model.feeds()))
    run.note_means()


def operators(run: Run) -> None:
    """single operators from around a network, against ONNX Runtime"""
    _race_onnxruntime(run, OPERATORS)


def dynamic(run: Run) -> None:
    """sequence models; each engine runs the file from its own dynamic quantizer"""
    for model in run.chosen(DYNAMIC_MODELS):
        entrants = {
            OCTET: Entrant(OCTET, model.octet_int8),
            ONNXRUNTIME: Entrant(ONNXRUNTIME, model.onnxruntime_int8),
        }
        expectations = [
            oracle.expect_quantized(model.source.file(), entrant.model(), model.source.feeds())
            for entrant in entrants.values()
        ]
        run.race(model.name, entrants, max(expectations, key=lambda e: e.tolerance))


def _cold_start(engine: str, model: Path, expected: oracle.Expectation) -> dict[str, str]:
    times, memories = [], []
    for _ in range(3):
        with contextlib.closing(Worker(engine, model, expected.feeds, 1, None)) as worker:
            milliseconds, megabytes = worker.load()
            if problem := check_outputs(worker, expected):
                raise EngineError(problem)
        times.append(milliseconds)
        memories.append(megabytes)
    return {"First result, ms": figure(min(times)), "Peak memory, MB": figure(min(memories))}


def startup(run: Run) -> None:
    """time and memory from loading a file to its first result"""
    for model in run.chosen(STARTED):
        cases = {
            "int8": (model.onnxruntime_int8(), _expect_int8(model)),
            "fp32": (model.fp32(), oracle.expect_same(model.fp32(), model.feeds())),
        }
        for kind, (file, expected) in cases.items():
            name = f"{model.name}, {kind}"
            results = {engine: Result() for engine in (OCTET, ONNXRUNTIME, OPENVINO)}
            for engine, result in results.items():
                with failure_recorded(result):
                    figures = _cold_start(engine, file, expected)
                    run.table.add({"Model": name, "Engine": engine, **figures})
            run.note_problems(name, results)


def footprint(run: Run) -> None:
    """an idle session's CPU use, and the size of the library"""
    model = ImageModel("mobilenet_v2")
    results = {engine: Result() for engine in (OCTET, ONNXRUNTIME, OPENVINO)}
    for engine, result in results.items():
        worker = Worker(engine, model.onnxruntime_int8(), model.feeds(), max(run.threads), None)
        with contextlib.closing(worker), failure_recorded(result):
            worker.load()
            worker.wait_until_asleep()
            before = worker.cpu_time()
            time.sleep(1)
            idle = worker.cpu_time() - before
            run.table.add({"Engine": engine, "CPU time in an idle second, ms": f"{idle:.1f}"})
    run.note_problems(model.name, results)

    with tempfile.NamedTemporaryFile() as stripped:
        subprocess.run(["strip", "-o", stripped.name, LIBRARY], check=True)
        size = os.path.getsize(stripped.name)
    run.table.note(f"The stripped shared library takes {size / 1e6:.2f} MB.")


def third_party(run: Run) -> None:
    """fp32 files from other people's exporters, against ONNX Runtime"""
    if "OCTET_TEST_DATA" not in os.environ:
        run.table.note("The third-party files were left out: OCTET_TEST_DATA is not set.")
        return
    _race_onnxruntime(run, published.THIRD_PARTY)


def models(run: Run) -> None:
    """the model tests' fp32 networks against ONNX Runtime; only on request"""
    _race_onnxruntime(run, EXPORTED)


SECTIONS: dict[str, Callable[[Run], None]] = {
    section.__name__: section
    for section in (
        peak,
        int8,
        newer,
        pipelines,
        files,
        fp32,
        vnni,
        avx2,
        shapes,
        matmul,
        operators,
        third_party,
        dynamic,
        changing,
        frames,
        startup,
        footprint,
        models,
    )
}
