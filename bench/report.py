"""Tables as Markdown, for the terminal and for the docs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path


@dataclass
class Table:
    """Prints each row as it is added, since a row takes seconds to measure."""

    rows: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    octet_failed: bool = False

    def add(self, row: Mapping[str, str]) -> None:
        if not self.rows:
            print(_aligned(list(row), list(row)))
        self.rows.append(dict(row))
        print(_aligned(list(self.rows[0]), self._cells(row)), flush=True)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            print(f"  {text}", flush=True)

    def markdown(self) -> str:
        lines = []
        if self.rows:
            header = list(self.rows[0])
            rule = ["---"] + ["--:"] * (len(header) - 1)
            cells = [header, rule, *map(self._cells, self.rows)]
            lines = [f"| {' | '.join(row)} |" for row in cells]
        if self.notes:
            lines += ["", *(f"- {escape(note, quote=False)}" for note in self.notes)]
        return "\n".join(lines).strip()

    def _cells(self, row: Mapping[str, str]) -> list[str]:
        return [row.get(column, "") for column in self.rows[0]]


def _aligned(header: Sequence[str], cells: Sequence[str]) -> str:
    rest = zip(header[1:], cells[1:], strict=True)
    return "  ".join([cells[0].ljust(34), *(cell.rjust(max(len(name), 14)) for name, cell in rest)])


def rewrite_block(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- bench:NAME -->` and `<!-- /bench -->`."""
    start, end = f"<!-- bench:{name} -->", "<!-- /bench -->"
    block = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
    rewritten, count = block.subn(lambda _: f"{start}\n{text}\n{end}", page.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{page} should have one block from {start} to {end}, but has {count}")
    page.write_text(rewritten, "utf-8")


def speedup_chart(speedups: Mapping[str, Mapping[int, float]]) -> str:
    """An SVG bar chart of each model's speed-up at each number of threads."""
    left, top, plot_width, bar = 150, 56, 420, 12
    colours = ("#1f6feb", "#8cb8f5", "#57606a")
    thread_counts = sorted({threads for ratios in speedups.values() for threads in ratios})
    scale = plot_width / max(1, *(r for ratios in speedups.values() for r in ratios.values()))
    pitch = bar * len(thread_counts) + 8
    bottom = top + pitch * len(speedups)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x: float, y: float, width: float, series: int) -> str:
        fill = colours[series % len(colours)]
        return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{bar - 1}" fill="{fill}"/>'

    shapes = [text(left, 20, "int8: the faster peer's time over octet's (higher is better)")]
    for series, threads in enumerate(thread_counts):
        x = left + 90 * series
        shapes += [box(x, 32, bar, series), text(x + 16, 42, count_of_threads(threads))]
    for row, (model, ratios) in enumerate(speedups.items()):
        shapes.append(text(left - 8, top + pitch * (row + 0.5), model, "end"))
        for threads, ratio in ratios.items():
            series = thread_counts.index(threads)
            y = top + pitch * row + bar * series
            shapes.append(box(left, y, ratio * scale, series))
            shapes.append(text(left + ratio * scale + 4, y + bar - 2, f"{ratio:.2f}"))
    level = left + scale
    shapes.append(f'<path d="M{level:.0f} {top - 4}V{bottom}" stroke="#000" stroke-dasharray="3"/>')
    shapes.append(text(level, bottom + 14, "as fast as the peer", "middle"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )


def count_of_threads(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"
