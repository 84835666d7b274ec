"""Any engine's side of a race on changing shapes: `python -m bench.stream_worker ENGINE`.

One loop drives all the engines, so that each pays for the same interpreter and is measured alike.
It reads lines of JSON and answers each with one. The first is the job: `model`, `threads`, `turns`
(for each turn, its calls' .npz files), `carried`, `optimize`, and for octet `library` and
`skip_padding`. It is answered once the inputs and the engine's library are in memory. Then:

    {"load": true}    loads the model; the milliseconds that took
    {"turn": INDEX}   makes that turn's calls; each one's milliseconds
    {"save": FOLDER}  writes the last call's outputs as 0.npy, 1.npy, ...; how many
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import c_session, llama
from bench.peer_worker import Job, answer_stream, onnxruntime_options, openvino_settings

Values = dict[str, Any]  # Arrays, or an engine's own tensors that NumPy can read.
Run = Callable[[Values], Values]
Load = Callable[[], Run]


def octet_loader(job: Job) -> Load:
    library = c_session.Library(job["library"])
    return lambda: c_session.Session(library, job["model"], job["threads"], job["skip_padding"]).run


def onnxruntime_loader(job: Job) -> Load:
    import onnxruntime

    options = onnxruntime_options(job["threads"])
    if not job["optimize"]:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def load() -> Run:
        session = onnxruntime.InferenceSession(job["model"], options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))

    return load


def openvino_loader(job: Job) -> Load:
    import openvino

    core = openvino.Core()

    def load() -> Run:
        compiled = core.compile_model(job["model"], "CPU", openvino_settings(job["threads"]))
        names = [output.any_name for output in compiled.outputs]
        # A request overwrites its own outputs, so it takes two to feed a cache back uncopied.
        count = 2 if job["carried"] else 1
        requests = itertools.cycle([compiled.create_infer_request() for _ in range(count)])

        def run(feeds: Values) -> Values:
            outputs = next(requests).infer(feeds, share_inputs=True, share_outputs=True)
            return dict(zip(names, outputs.values(), strict=True))

        return run

    return load


class Caller:
    def __init__(self, run: Run, carried: dict[str, str]):
        self._run, self._carried = run, carried
        self.outputs: Values = {}

    def time(self, feeds: Values) -> float:
        """The milliseconds of one call, freeing the previous one's outputs included."""
        start = time.perf_counter()
        kept = {name: self.outputs[old] for name, old in self._carried.items() if name not in feeds}
        self.outputs = {}
        self.outputs = self._run(feeds | kept)
        del kept
        return 1000 * (time.perf_counter() - start)


def main() -> None:
    answers = answer_stream()
    job = json.loads(input())
    turns = [[dict(np.load(path)) for path in turn] for turn in job["turns"]]
    loaders = {
        "octet": octet_loader,
        "ONNX Runtime": onnxruntime_loader,
        "OpenVINO": openvino_loader,
        "llama.cpp": llama.loader,
    }
    load = loaders[sys.argv[1]](job)
    print(0, file=answers)

    for request in map(json.loads, sys.stdin):
        answer: object
        if "load" in request:
            start = time.perf_counter()
            caller = Caller(load(), job["carried"])
            answer = 1000 * (time.perf_counter() - start)
        elif "turn" in request:
            answer = [caller.time(feeds) for feeds in turns[request["turn"]]]
        else:
            for index, name in enumerate(caller.outputs):
                np.save(Path(request["save"]) / f"{index}.npy", caller.outputs[name])
            answer = len(caller.outputs)
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
