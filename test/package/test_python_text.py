"""Text encoders from the built wheel."""

import pickle
import sys

import numpy as np
import octet
import pytest
from text_models import padded_feed

from bench.paths import ROOT

pytestmark = pytest.mark.usefixtures("text_files")


def test_the_attribute_and_the_config_entry_skip_padding():
    feed = padded_feed()
    usual = octet.InferenceSession("encoder.onnx")
    assert usual.padding() == octet.PaddingInfo(False, "", "skip_padding is off")
    expected = usual.run(None, feed)[0] * feed["attention_mask"][:, :, None]
    by_entry = octet.SessionOptions()
    by_entry.add_session_config_entry("octet.skip_padding", "1")
    for options in (by_entry, octet.SessionOptions(skip_padding=True)):
        session = pickle.loads(pickle.dumps(octet.InferenceSession("encoder.onnx", options)))
        assert session.padding() == octet.PaddingInfo(True, "attention_mask", "")
        np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)


def test_the_config_entry_is_0_or_1():
    options = octet.SessionOptions(skip_padding=True)
    options.add_session_config_entry("octet.skip_padding", "0")
    assert not options.skip_padding
    with pytest.raises(octet.InvalidArgumentError, match="'yes'"):
        options.add_session_config_entry("octet.skip_padding", "yes")


def test_the_example_embeds_a_sentence_alike_in_any_batch(shell):
    example = (sys.executable, ROOT / "examples/sentence_embeddings.py")
    words = (*example, "encoder.onnx", "tokenizer.json", "a cat", "kitten")
    lines = shell(*words).splitlines()
    assert lines[0] == "1.000\ta cat"
    assert not lines[1].startswith("1.000")
    assert shell(*words, "the cat naps the kitten sleeps").splitlines()[:2] == lines
