"""Files that other people's tools wrote give ONNX Runtime's results."""

import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from matplotlib.cbook import get_sample_data
from PIL import Image

from bench.zoo import published, samples


@pytest.fixture(scope="module")
def portrait():
    with Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        return image.convert("RGB")


@pytest.fixture
def run_checked(octet, oracle, assert_close):
    def run(model, feeds, tolerance=1e-4):
        outputs = octet.run(model, feeds)
        assert_close(outputs, oracle(model, feeds), tolerance)
        return outputs

    return run


@pytest.mark.parametrize("model", published.THIRD_PARTY, ids=lambda model: model.name)
def test_third_party_model(run_checked, test_data, model):
    feeds = model.feeds()
    half_precision = any(array.dtype == np.float16 for array in feeds.values())
    run_checked(test_data(model.relative_path), feeds, 1e-2 if half_precision else 1e-4)


@pytest.mark.parametrize("name", ["mobilenet_v2", "squeezenet1_1"])
@pytest.mark.parametrize("batch", [1, 3])
def test_pretrained_logits(run_checked, test_data, name, batch):
    model = test_data(f"models/pretrained/{name}.onnx")
    run_checked(model, {"input": samples.images(batch, 224, seed=batch)})


@pytest.mark.parametrize("rate", [8000, 16000])
def test_voice_detector_carries_its_state_through_either_branch(run_checked, test_data, rate):
    model = test_data("models/third-party/silero_vad.onnx")
    feeds = published.audio(rate, batch=2)
    for _ in range(2):
        _, feeds["state"] = run_checked(model, feeds)


def test_mtcnn_cascade_finds_the_face(run_checked, test_data, portrait):
    def stage(net, input_name, pictures):
        # These networks were trained on transposed pictures.
        pixels = np.stack([np.asarray(picture, np.float32) for picture in pictures]).swapaxes(1, 2)
        feeds = {input_name: np.ascontiguousarray((pixels - 127.5) / 128)}
        return run_checked(test_data(f"models/third-party/mtcnn_{net}.onnx"), feeds)[-1][..., 1]

    boxes = []
    for shrink in (4, 12, 16, 20):
        scores = stage("pnet", "input_1", [portrait.reduce(shrink)])[0]
        x, y = 2 * np.array(np.unravel_index(scores.argmax(), scores.shape))
        boxes.append(tuple(shrink * np.array([x, y, x + 12, y + 12])))
    scores = stage("rnet", "input_2", [portrait.crop(box).resize((24, 24)) for box in boxes])
    left, top, right, bottom = best = boxes[scores.argmax()]

    assert stage("onet", "input_3", [portrait.crop(best).resize((48, 48))])[0] > 0.9
    nose_x, nose_y = 265, 220
    assert left < nose_x < right and top < nose_y < bottom


@pytest.fixture(scope="module")
def minilm():
    try:
        return published.MiniLm().file()
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        pytest.skip(f"needs {published.MiniLm.name} from the Hugging Face hub: {error}")


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 128), (3, 37)])
def test_minilm_at_any_sequence_length(run_checked, minilm, batch, length):
    run_checked(minilm, published.MiniLm().feeds(batch, length))
