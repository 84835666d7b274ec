"""The hardware and the versions that a result belongs to."""

import functools
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from bench.paths import BUILD


def _cpu_info(field: str) -> str:
    found = re.search(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def hardware() -> str:
    cpu = re.sub(r"\((R|TM)\)", "", _cpu_info("model name")) or platform.machine()
    if model := _cpu_info("model"):
        cpu += f" (family {_cpu_info('cpu family')}, model {model})"
    return f"{cpu}, {len(os.sched_getaffinity(0))} CPUs"


def description() -> str:
    peers = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}"
    return f"{hardware()}; {peers}"


@functools.cache
def peaks(threads: int) -> dict[tuple[str, str], float]:
    """Measured GMAC/s for each instruction set and data type."""
    report = subprocess.check_output([BUILD / "bench" / "bench_peak", str(threads)], text=True)
    return {(isa, kind): float(rate) for isa, kind, rate in map(str.split, report.splitlines())}


def peak(kind: str, threads: int, isa: str | None = None) -> float | None:
    """The rate for "int8" or "fp32" on `isa`, by default on the fastest instruction set."""
    rates = [r for key, r in peaks(threads).items() if key[1] == kind and isa in (None, key[0])]
    return max(rates, default=None)
