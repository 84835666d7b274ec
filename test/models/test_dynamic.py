"""`--dynamic` on a real sentence encoder."""

import numpy as np
import onnx

from bench.zoo.published import MiniLm

SENTENCES = [
    "The kettle boiled over while nobody was watching.",
    "How do I renew a passport that expired last year?",
    "Quarterly revenue rose 12% on strong demand for replacement parts.",
    "ok",
    "A heron stood in the shallows, waiting for the tide to turn.",
    "Segmentation fault when the configuration file is empty",
    "Preheat the oven, then fold the egg whites gently into the batter.",
    "The committee postponed its decision until the engineers had inspected the bridge, whose "
    "northern pier had shifted by several centimetres during the spring floods.",
    "She scored twice in the second half!",
    "Patients given the lower dose reported fewer headaches.",
    "cheap flights lisbon to oslo in march",
    "Every bounded sequence of real numbers has a convergent subsequence.",
]


def test_minilm_keeps_its_embeddings(octet, oracle, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(f"sentence-transformers/{MiniLm.name}")
    tokens = tokenizer(SENTENCES, padding=True, return_token_type_ids=True, return_tensors="np")
    feeds = {name: np.int64(array) for name, array in tokens.items()}

    def embed(outputs):
        sums = (outputs[0] * feeds["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    fp32, int8 = MiniLm().file(), tmp_path / "int8.onnx"
    octet("quantize", fp32, "--dynamic", "-o", int8)
    onnx.checker.check_model(int8, full_check=True)
    expected = embed(oracle(fp32, feeds))
    for runtime, run in (("octet", octet.run), ("ONNX Runtime", oracle)):
        cosine = (embed(run(int8, feeds)) * expected).sum(1).mean()
        print(f"mean cosine in {runtime}: {cosine:.4f}")
        assert cosine >= 0.998

    together = octet.run(int8, feeds)[0]
    for index in (0, 3, 7):
        length = feeds["attention_mask"][index].sum()
        alone = {name: array[index : index + 1, :length] for name, array in feeds.items()}
        assert octet.run(int8, alone)[0].tobytes() == together[index, :length].tobytes()
