"""The section on changing shapes: which engines enter, and how their records become rows."""

from collections.abc import Mapping, Sequence

from bench.engines import LLAMA, OCTET, ONNXRUNTIME, OPENVINO
from bench.race import Result
from bench.report import count_of_threads
from bench.run import Run, figure, time_cell
from bench.stream_race import Course, Record, Setup, course_for, race_stream
from bench.zoo.streams import NEW_SHAPE, REPEATED_SHAPE, STREAMS

ENGINES = {"octet": OCTET, "onnxruntime": ONNXRUNTIME, "openvino": OPENVINO, "llama.cpp": LLAMA}
SKIPPING = f"{OCTET} with skip_padding"


def changing(run: Run) -> None:
    """sentences, tokens, speech and photographs, whose shapes change on every call"""
    engines = [engine for word, engine in ENGINES.items() if word in (run.engines or ENGINES)]
    streams = run.chosen(STREAMS)
    columns = [e for e in engines if e != LLAMA or any(stream.gguf for stream in streams)]
    for stream in streams:
        setups = {e: Setup(e, run.library) for e in engines if e != LLAMA or stream.gguf}
        if not setups:
            continue
        if stream.padding_mask and OCTET in setups:
            setups[SKIPPING] = Setup(OCTET, run.library, skip_padding=True)
        with course_for(stream) as course:
            for threads in run.threads:
                records = race_stream(course, setups, threads, run.pace.rounds)
                report(run, course, threads, records, columns)


def report(
    run: Run, course: Course, threads: int, records: Mapping[str, Record], columns: Sequence[str]
) -> None:
    """Engines among the `columns` that did not enter get empty cells."""
    name = course.stream.name
    plain = {label: record for label, record in records.items() if label != SKIPPING}
    for tag in course.stream.rows:
        run.table.add(
            {
                "Work": f"{name}, {tag}",
                "Threads": str(threads),
                **_cells(course, plain, tag, columns),
            }
        )
        if SKIPPING in records:
            cells = _cells(course, plain | {OCTET: records[SKIPPING]}, tag, columns)
            run.table.add({"Work": f"{name}, skip_padding", "Threads": str(threads), **cells})
    run.note_problems(name, plain)
    if SKIPPING in records:
        run.note_problems(f"{name}, skip_padding", {OCTET: records[SKIPPING]})
    if any(REPEATED_SHAPE in call.tags for turn in course.turns for call in turn):
        costs = [
            f"{label} {new / repeated:.2f}"
            for label, record in plain.items()
            if (new := course.mean(record, NEW_SHAPE))
            and (repeated := course.mean(record, REPEATED_SHAPE))
        ]
        where = f"{name}, {count_of_threads(threads)}"
        run.table.note(f"{where}, a new shape's time over a repeated one's: {', '.join(costs)}.")


def _cells(
    course: Course, records: Mapping[str, Record], tag: str, columns: Sequence[str]
) -> dict[str, str]:
    times = {label: course.mean(record, tag) for label, record in records.items()}
    ours = times.get(OCTET)
    peers = [time for label, time in times.items() if label != OCTET and time]
    return {
        **{
            f"{e}, ms": time_cell(Result(times[e], records[e].problem)) if e in records else ""
            for e in columns
        },
        "Lead": f"{min(peers) / ours:.2f}" if ours and peers else "",
        **{f"{e}, MB": figure(records[e].megabytes) if times.get(e) else "" for e in columns},
    }
