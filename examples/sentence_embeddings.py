"""Turns sentences into embeddings, and prints each one's cosine to the first.

python sentence_embeddings.py encoder.onnx tokenizer.json "A cat sleeps." "The kitten naps."

The encoder is one such as all-MiniLM-L6-v2, whose first output has a vector for each token.
"""

import argparse

import numpy as np
import octet
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer


def embed(
    session: octet.InferenceSession, tokenizer: CompiledTokenizer, sentences: list[str]
) -> NDArray[np.float32]:
    """A vector of length 1 for each sentence."""
    batch = tokenizer.encode_batch(sentences, padding=Padding())
    tokens = {
        "input_ids": np.array([sentence.ids for sentence in batch]),
        "attention_mask": np.array([sentence.attention_mask for sentence in batch]),
        "token_type_ids": np.array([sentence.type_ids for sentence in batch]),
    }
    states = session.run(None, {x.name: tokens[x.name] for x in session.get_inputs()})[0]
    sums = states.sum(axis=1, where=tokens["attention_mask"][:, :, None] != 0)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tokenizer")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(arguments.tokenizer).compile()
    session = octet.InferenceSession(arguments.model, octet.SessionOptions(skip_padding=True))
    vectors = embed(session, tokenizer, arguments.sentences)
    for sentence, cosine in zip(arguments.sentences, vectors @ vectors[0], strict=True):
        print(f"{cosine:.3f}\t{sentence}")
