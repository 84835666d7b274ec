"""`make bench-arm`: estimates for Arm that need no Arm machine, for the tables of docs/arm.md."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from bench.arm_loops import estimate_loops
from bench.linked import save_raw
from bench.paths import BUILD, CACHE, ROOT, cached
from bench.report import Table, rewrite_block
from bench.run import figure
from bench.zoo.samples import save_feeds
from tools.same_bytes import Case, cases

PAGE = ROOT / "docs" / "arm.md"
QEMU = (ROOT / "build/qemu-arm", "-plugin", BUILD / "bench/libbench_count_instructions.so")
I8MM = "max,sve=off,sme=off"  # Otherwise a peer's vectors would be four times as long.
# The oldest CPU in qemu that has each.
CPUS = {"portable": "cortex-a53", "neon": "cortex-a53", "neondot": "neoverse-n1", "neoni8mm": I8MM}

PART_NUMBERS = {"cortex-a53": 0xD03, "neoverse-n1": 0xD0C, I8MM: 0xD40}


def count(cpu: str, command: Sequence[str | Path], requests: Sequence[object] = ()) -> int:
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    run = [*QEMU, "-cpu", cpu, *command]
    done = subprocess.run(run, input=lines, capture_output=True, text=True, check=True)
    return int(done.stderr.split()[-1])


def second_run(count_runs: Callable[[int], int]) -> str:
    """Its instructions, in millions: what two runs take more than one."""
    with ThreadPoolExecutor() as pool:
        once, twice = pool.map(count_runs, (1, 2))
    return figure((twice - once) / 1e6)


def in_octet(case: Case, isa: str, folder: Path) -> str:
    inputs = save_feeds(case.feeds, folder)
    job = {"model": str(case.model), "threads": 1, "isa": isa, "inputs": inputs}
    worker = [ROOT / "build/aarch64/bench/bench_worker"]
    return second_run(
        lambda runs: count(CPUS[isa], worker, [job, {"load": True}, {"time": 0}][: 1 + runs])
    )


def _link_onnxruntime(program: Path) -> None:
    """Builds bench/linked_program.cpp against the library in ONNX Runtime's wheel for Arm."""
    folder, release = program.parent, version("onnxruntime")
    download = ["pip", "download", "--quiet", "--no-deps", "--platform=manylinux_2_28_aarch64"]
    wanted = f"onnxruntime=={release}"
    subprocess.run([sys.executable, "-m", *download, "--dest", folder, wanted], check=True)
    library = folder / "libonnxruntime.so.1"
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        library.write_bytes(wheel.read(f"onnxruntime/capi/libonnxruntime.so.{release}"))
    headers = next((CACHE / "onnxruntime").rglob("onnxruntime_cxx_api.h")).parent
    source = ROOT / "bench/linked_program.cpp"
    link: list[str | Path] = [library, "-Wl,-rpath,$ORIGIN", "-o", program]
    subprocess.run(
        ["aarch64-linux-gnu-g++", "-std=c++20", "-I", headers, source, *link], check=True
    )


def _root_describing(cpu: str, folder: Path) -> Path:
    """Files that qemu shows in place of the host's: ONNX Runtime crashes on an x86's cpuinfo."""
    root = folder / cpu
    (root / "proc").mkdir(parents=True)
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    fields = f"CPU implementer: 0x41\nCPU architecture: 8\nCPU part: {PART_NUMBERS[cpu]:#x}\n"
    entries = (f"processor: {index}\n{fields}\n" for index in range(os.cpu_count() or 1))
    (root / "proc/cpuinfo").write_text("".join(entries))
    return root


def in_onnxruntime(case: Case, isa: str, folder: Path) -> str:
    program = cached(CACHE / "arm-onnxruntime" / version("onnxruntime") / "run", _link_onnxruntime)
    files = [folder / "output", *save_raw(case.feeds, folder)]
    command: list[str | Path] = [
        "-L",
        _root_describing(CPUS[isa], folder),
        program,
        case.model,
        "1",
    ]
    return second_run(lambda runs: count(CPUS[isa], [*command, str(runs), *files]))


def count_networks() -> Table:
    table = Table()
    for case in cases():
        with tempfile.TemporaryDirectory() as name:
            row = {"Model": case.name, "portable": in_octet(case, "portable", Path(name))}
            for isa in list(CPUS)[1:]:
                ours, theirs = (f(case, isa, Path(name)) for f in (in_octet, in_onnxruntime))
                row[isa] = f"{ours} ({theirs})"
        table.add(row)
    table.note(f"In brackets: ONNX Runtime {version('onnxruntime')}, on the same emulated CPU.")
    return table


if __name__ == "__main__":
    rewrite_block(PAGE, "loops", estimate_loops().markdown())
    rewrite_block(PAGE, "instructions", count_networks().markdown())
