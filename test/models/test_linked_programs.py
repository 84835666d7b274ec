"""Real programs and models, moved from ONNX Runtime's library to octet's without relinking."""

import shutil

import numpy as np
import pytest

from bench import linked
from bench.oracle import relative_error

pytestmark = pytest.mark.skipif(
    not linked.DROP_IN.exists(), reason="needs ONNX Runtime's header: see docs/building.md"
)


@pytest.mark.light
def test_sherpa_onnx_says_the_same(tmp_path):
    program = linked.sherpa_program("sherpa-onnx-offline-tts")
    theirs = linked.speak(program, "the quick brown fox.", 1, {})
    assert "sherpa_onnx" in theirs.library.parts
    assert np.abs(theirs.output).max() > 1000
    # Away from its package, the program's RPATH finds nothing, so no ONNX Runtime is loaded at all.
    moved = shutil.copy(program, tmp_path)
    for path, switch in ((program, linked.BY_PRELOADING), (moved, linked.BY_SEARCH_PATH)):
        ours = linked.speak(path, "the quick brown fox.", 1, switch)
        assert ours.library == linked.DROP_IN.resolve()
        assert relative_error([ours.output], [theirs.output]) < 1e-2


def test_the_benchmarks_clients_agree_with_themselves():
    for client in linked.clients():
        theirs, ours = client.run(1, {}), client.run(1, client.switch)
        assert theirs.library != ours.library == linked.DROP_IN.resolve()
        assert relative_error([ours.output], [theirs.output]) < client.tolerance
