"""A peer's side of a race: `python -m bench.peer_worker onnxruntime|openvino`.

It speaks the protocol that engines.py describes, and imports only the peer that it is asked for.
"""

import ctypes
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bench.paths import BUILD
from bench.zoo.samples import Array, Feeds

Job = dict[str, Any]
Run = Callable[[], Sequence[Array]]
Load = Callable[[], Run]


def mask_cpuid(isa: str) -> bool:
    """Hides newer instruction sets from libraries imported afterwards, if the machine can."""
    mask = ctypes.CDLL(str(BUILD / "bench" / "libbench_cpuid_mask.so")).mask_cpuid
    mask.restype = ctypes.c_bool
    return bool(mask(isa != "avx2"))


def onnxruntime_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return options


def onnxruntime_loader(job: Job, feeds: Feeds) -> Load:
    if job["isa"] and not mask_cpuid(job["isa"]):
        sys.exit(f"cannot be held to {job['isa']}: this machine cannot trap CPUID")
    import onnxruntime

    options = onnxruntime_options(job["threads"])
    options.add_session_config_entry("session.x64quantprecision", str(int(job["isa"] == "avx2")))
    for name, size in job["dimensions"].items():
        options.add_free_dimension_override_by_name(name, size)

    def load() -> Run:
        session = onnxruntime.InferenceSession(job["model"], options, ["CPUExecutionProvider"])
        return lambda: session.run(None, feeds)

    return load


def openvino_settings(threads: int) -> dict[str, object]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # Otherwise bf16, where the CPU has it.
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may use fewer threads than asked for.
        "ENABLE_CPU_PINNING": False,
    }


def openvino_loader(job: Job, feeds: Feeds) -> Load:
    if job["isa"]:
        ceilings = {"avx2": "AVX2", "avx512vnni": "AVX512_CORE_VNNI"}
        os.environ["ONEDNN_MAX_CPU_ISA"] = ceilings[job["isa"]]
        # A few kernels ignore the variable; `require_held` has the last word.
        mask_cpuid(job["isa"])
    import openvino

    core = openvino.Core()

    def load() -> Run:
        model = core.read_model(job["model"])
        model.reshape({name: list(array.shape) for name, array in feeds.items()})
        compiled = core.compile_model(model, "CPU", openvino_settings(job["threads"]))
        if job["isa"]:
            require_held(compiled, job["isa"])
        request = compiled.create_infer_request()
        return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()

    return load


def require_held(compiled: Any, isa: str) -> None:
    newer = ("amx", "avx512") if isa == "avx2" else ("amx",)
    for node in compiled.get_runtime_model().get_ops():
        kernel = node.get_rt_info()["primitiveType"].astype(str)
        if any(word in kernel for word in newer):
            sys.exit(f"cannot be held to {isa}: it chose {kernel}")


def best_and_median(run: Run, budget_ms: float) -> list[float]:
    deadline = time.perf_counter() + budget_ms / 1000
    times = []
    while True:
        start = time.perf_counter()
        run()
        end = time.perf_counter()
        times.append(1000 * (end - start))
        if end >= deadline:
            return [min(times), statistics.median_low(times)]


def answer_stream() -> TextIO:
    """Takes over the standard output, so that nothing an engine prints passes for an answer."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return answers


def main() -> None:
    answers = answer_stream()
    job = json.loads(input())
    feeds = {name: np.load(path) for name, path in job["inputs"].items()}
    loaders = {"onnxruntime": onnxruntime_loader, "openvino": openvino_loader}
    load = loaders[sys.argv[1]](job, feeds)
    print(0, file=answers)

    for request in map(json.loads, sys.stdin):
        answer: object
        if "load" in request:
            start = time.perf_counter()
            run = load()
            outputs = run()
            answer = 1000 * (time.perf_counter() - start)
        elif "save" in request:
            for index, output in enumerate(outputs):
                np.save(Path(request["save"]) / f"{index}.npy", output)
            answer = len(outputs)
        elif "time" in request:
            answer = best_and_median(run, request["time"])
        else:
            answer = 1000 * time.process_time()
        print(answer, file=answers)


if __name__ == "__main__":
    main()
