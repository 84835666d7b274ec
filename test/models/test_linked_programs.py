"""Real programs and models, moved from ONNX Runtime's library to octet's without relinking."""

import re
import shutil
import wave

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


def test_sherpa_onnx_finds_the_same_speech(tmp_path, test_data):
    """It feeds a recurrent state back, and gives the model's scalar rate as a list of one."""
    model = test_data("models/third-party/silero_vad.onnx")
    speech = linked.speak(linked.sherpa_program("sherpa-onnx-offline-tts"), "the lazy dog.", 1, {})
    times = np.arange(len(speech.output))
    sound = np.interp(np.arange(0, len(times), 22050 / 16000), times, speech.output)
    with wave.open(str(tmp_path / "in.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.tile(np.pad(sound, 16000), 2).astype(np.int16).tobytes())
    command = [linked.sherpa_program("sherpa-onnx-vad"), f"--silero-vad-model={model}"]
    command += [tmp_path / "in.wav", tmp_path / "out.wav"]
    (_, theirs), (library, ours) = (
        linked.run_program(command, variables) for variables in ({}, linked.BY_PRELOADING)
    )
    assert library == linked.DROP_IN.resolve()
    spans = re.compile(r"^[\d.]+ -- [\d.]+$", re.MULTILINE)
    assert len(spans.findall(theirs)) == 2
    assert spans.findall(ours) == spans.findall(theirs)


def test_the_benchmarks_clients_agree_with_themselves():
    for client in linked.clients():
        theirs, ours = client.run(1, {}), client.run(1, client.switch)
        assert theirs.library != ours.library == linked.DROP_IN.resolve()
        assert relative_error([ours.output], [theirs.output]) < client.tolerance
