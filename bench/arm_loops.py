"""Estimates the Arm kernels' inner loops with llvm-mca, from the cross-built object files."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.paths import ROOT
from bench.report import Table

OBJECTS = ROOT / "build/aarch64/CMakeFiles/octet_library.dir/providers"
CPUS = ("neoverse-n1", "neoverse-v1", "neoverse-v2")
ITERATIONS = 200


@dataclass(frozen=True)
class Loop:
    name: str
    file: str
    function: str  # A pattern for its demangled name.
    multiply: str  # The instruction whose peak it is measured against.


DOT, NEON = "int8/kernels/kernels_neondot", "int8/kernels/kernels_neon"
FLOAT = "fp32/kernels/routines_portable"
LOOPS = (
    Loop("Dense", "int8/kernels/matrix_unit_neoni8mm", r"Product<4>::multiply<3>", "usmmla"),
    Loop("Dense", DOT, r"gemm_tiles<.*, 4, 5, 4>", "sdot"),
    Loop("Dense, 8 channels", DOT, r"gemm_tiles<.*, 4, 6, 2>", "sdot"),
    Loop("Rows", DOT, r"multiply_blocks<.*, false, true>", "sdot"),
    Loop("Depthwise", DOT, r"depthwise_folded<.*Result\)1>", "sdot"),
    Loop("Depthwise, 5 wide", DOT, r"Result\)1>::known_taps<5>", "sdot"),
    Loop("4-bit blocks", DOT, r"UnpackedColumns<.*BlockDot\)0>::multiply<32, true>", "sdot"),
    Loop("Dense and Winograd", NEON, r"gemm_tiles<.*, 2, 4, 4>", "smlal"),
    Loop("Rows", NEON, r"multiply_blocks<.*, false, true>", "smlal"),
    Loop("Depthwise", NEON, r"depthwise_folded<.*Result\)1>", "smlal"),
    Loop("fp32 dense", FLOAT, r"multiply_tiles<6, 4>", "fmla"),
    Loop("fp32 attention", FLOAT, r"multiply_strip<3, false>", "fmla"),
)


def instructions_of(loop: Loop) -> dict[int, str]:
    """The function's, by address."""
    file = OBJECTS / f"{loop.file}.cpp.o"
    command = ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", str(file)]
    for function in subprocess.check_output(command, text=True).split("\n\n"):
        title, _, body = function.partition("\n")
        if re.search(loop.function, title):
            lines = re.findall(r"^ *(\w+):\t([^/<\n]*)", body, re.MULTILINE)
            return {int(address, 16): text.strip() for address, text in lines}
    raise SystemExit(f"{file} has no function like {loop.function}")


def innermost_loops(code: dict[int, str]) -> Iterator[list[str]]:
    """Each stretch that a branch at its end repeats, and that holds no other; less its branches."""
    jumps = {
        at: int(text.split()[-1], 16)
        for at, text in code.items()
        if re.match(r"(b|b\.\w+|[ct]bn?z)\t", text)
    }
    for end, start in jumps.items():
        if start < end and not any(start <= to < at < end for at, to in jumps.items()):
            yield [text for at, text in code.items() if start <= at <= end and at not in jumps]


def cycles(body: Sequence[str], cpu: str) -> float | None:
    """For one round; None if the CPU lacks an instruction."""
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    source = "\n".join(["again:", *body, "b.ne again"])
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if "instruction requires" in result.stderr:
        return None
    result.check_returncode()
    return int(re.findall(r"Total Cycles: *(\d+)", result.stdout)[0]) / ITERATIONS


def share_of_peak(body: Sequence[str], multiplies: Sequence[str], cpu: str) -> str:
    """The peak is that of the same instruction alone, on 24 separate sums."""
    name, operands = multiplies[0].split("\t")
    factors = re.sub(r"v\d+", "v0", operands.split(",", 1)[1])
    alone = [f"{name} v{8 + index}.4s,{factors}" for index in range(24)]
    best, own = cycles(alone, cpu), cycles(body, cpu)
    return f"{best / len(alone) * len(multiplies) / own:.0%}" if best and own else ""


def estimate_loops() -> Table:
    table = Table()
    for loop in LOOPS:

        def multiplies(body: Sequence[str], name: str = loop.multiply) -> list[str]:
            return [text for text in body if text.startswith(name)]

        body = max(innermost_loops(instructions_of(loop)), key=lambda b: len(multiplies(b)))
        spills = sum(bool(re.match(r"(ld|st)\w+\t[qv{].*\[sp", text)) for text in body)
        table.add(
            {
                "Loop": loop.name,
                "Instruction": loop.multiply,
                "Multiplies": f"{len(multiplies(body))} of {len(body) + 1}",
                "Spills": str(spills),
                **{cpu: share_of_peak(body, multiplies(body), cpu) for cpu in CPUS},
            }
        )
    return table
