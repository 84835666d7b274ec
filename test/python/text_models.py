"""A small text encoder."""

import numpy as np
from image_models import save_model
from onnx import TensorProto, helper

WORDS = ["[PAD]", "[UNK]", "a", "cat", "sleeps", "the", "kitten", "naps"]
WIDTH = 8


def encoder(path):
    """One attention with two heads, and BERT's inputs."""
    make = helper.make_node
    nodes = [
        make("Gather", ["words", "input_ids"], ["word"]),
        make("Gather", ["types", "token_type_ids"], ["type"]),
        make("Add", ["word", "type"], ["x"]),
        make("Unsqueeze", ["attention_mask", "middle"], ["keys"]),
        make("Cast", ["keys"], ["seen"], to=TensorProto.BOOL),
        make("Reshape", ["x", "split"], ["heads"]),
        make("Transpose", ["heads"], ["q"], perm=[0, 2, 1, 3]),
        make("Transpose", ["heads"], ["k"], perm=[0, 2, 3, 1]),
        make("MatMul", ["q", "k"], ["scores"]),
        make("Where", ["seen", "scores", "lowest"], ["masked"]),
        make("Softmax", ["masked"], ["weights"]),
        make("MatMul", ["weights", "q"], ["mixed"]),
        make("Transpose", ["mixed"], ["back"], perm=[0, 2, 1, 3]),
        make("Reshape", ["back", "join"], ["states"]),
    ]
    random = np.random.default_rng(0)
    constants = {
        "words": random.normal(size=(len(WORDS), WIDTH)).astype(np.float32),
        "types": random.normal(size=(2, WIDTH)).astype(np.float32),
        "middle": np.array([1, 2]),
        "split": np.array([0, 0, 2, -1]),
        "join": np.array([0, 0, -1]),
        "lowest": np.array(np.finfo(np.float32).min),
    }
    names = ["input_ids", "attention_mask", "token_type_ids"]
    inputs = dict.fromkeys(names, (TensorProto.INT64, ["batch", "tokens"]))
    return save_model(path, nodes, inputs, {"states": ["batch", "tokens", WIDTH]}, constants)


def padded_feed():
    ids = np.array([[2, 3, 4, 0, 0], [0, 5, 6, 0, 7]])
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids * 0}
