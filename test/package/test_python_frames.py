"""Frames in memory, from the built wheel, against OpenCV."""

import cv2
import numpy as np
import octet
import pytest
from image_models import identity

RAW = {"layout": "nhwc", "divisor": 1, "mean": 0, "std": 1}
LETTERBOX = {"resize": 64, "resize_mode": "fit", "filter": "opencv", "fill": 114, **RAW}


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("size", [(36, 64), (54, 96), (37, 59), (108, 192), (250, 301), (1, 1)])
@pytest.mark.parametrize(
    ("format", "shape", "conversion"),
    [
        ("rgb", (108, 192, 3), None),
        ("BGR", (108, 192, 3), cv2.COLOR_BGR2RGB),
        ("rgba", (108, 192, 4), cv2.COLOR_RGBA2RGB),
        ("bgra", (108, 192, 4), cv2.COLOR_BGRA2RGB),
        ("gray", (108, 192), cv2.COLOR_GRAY2RGB),
        ("nv12", (162, 192), cv2.COLOR_YUV2RGB_NV12),
    ],
)
def test_every_format_gives_opencvs_bytes(format, shape, conversion, size):
    frame = noise(*shape)
    expected = cv2.resize(
        frame if conversion is None else cv2.cvtColor(frame, conversion), size[::-1]
    )
    actual, _ = octet.preprocess_frames(frame, format=format, resize=size, filter="opencv", **RAW)
    np.testing.assert_array_equal(actual[0], expected)


def test_views_give_what_their_copies_do():
    whole = noise(90, 120, 3)
    repeated = np.broadcast_to(whole[:1], whole.shape)
    for view in (whole[5:70:2, 9:99], whole[::-1], whole[..., ::-1], whole[:1], repeated):
        actual, _ = octet.preprocess_frames(view, resize=40, crop=32)
        np.testing.assert_array_equal(actual, octet.preprocess(view.copy(), resize=40, crop=32))


def test_a_list_or_a_stack_is_a_batch():
    frames = [noise(30, 50, 3), noise(80, 20, 3)]
    alone = [octet.preprocess_frames(frame, **LETTERBOX) for frame in frames]
    batch, placements = octet.preprocess_frames(frames, **LETTERBOX)
    np.testing.assert_array_equal(batch, np.concatenate([array for array, _ in alone]))
    assert placements == [placement for _, [placement] in alone]
    for stack, format in [(noise(5, 8, 9, 3), "rgb"), (noise(5, 8, 9), "gray")]:
        assert octet.preprocess_frames(stack, format=format, **LETTERBOX)[0].shape == (5, 64, 64, 3)


@pytest.mark.parametrize("geometry", [{}, {"resize_mode": "cover", "crop": 48}, {"multiple": 28}])
def test_a_box_maps_back_to_the_frame(geometry):
    frame = np.zeros((180, 320), np.uint8)
    frame[40:120, 110:200] = 255
    fields = LETTERBOX | geometry
    [image], [placement] = octet.preprocess_frames(frame, format="gray", **fields)
    ys, xs = np.nonzero(image[..., 0] > 127)
    box = placement.to_frame([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    half_a_pixel = 0.51 / min(placement.scale_x, placement.scale_y)
    np.testing.assert_allclose(box, [110, 40, 200, 120], atol=half_a_pixel, rtol=0)


@pytest.mark.parametrize(
    ("frame", "format", "cause"),
    [
        (noise(8, 8, 3), "bgra", r"height, width, 4"),
        (noise(8, 8, 3), "gray", r"\(8, 8, 3\)"),
        (noise(8, 8), "nv12", r"height \* 3 / 2"),
        (noise(8, 8, 3) / 255, "rgb", "float64"),
        (noise(8, 8, 3), "yuyv", "yuyv"),
        ([], "rgb", "no frames"),
    ],
)
def test_a_wrong_frame_is_refused(frame, format, cause):
    with pytest.raises(octet.InvalidArgumentError, match=cause):
        octet.preprocess_frames(frame, format=format)


def test_keywords_shape_the_input_as_the_flags_do(tmp_path):
    session = octet.InferenceSession(identity(tmp_path / "m.onnx", (1, 3, "h", "w")))
    for fields, size in [
        ({"resize": (320, 480)}, (320, 480)),
        ({"resize": 35, "crop": "none"}, (35, 45)),
        ({"resize": 100, "multiple": 32}, (96, 128)),
        ({"resize": "none"}, (70, 90)),
    ]:
        assert octet.preprocess(noise(70, 90, 3), session, std=1, **fields).shape[2:] == size


def test_a_guess_and_an_unknown_key_give_warnings(tmp_path):
    session = octet.InferenceSession(identity(tmp_path / "m.onnx", (1, 3, 8, 8)))
    with pytest.warns(UserWarning, match="only a guess"):
        octet.preprocess(noise(8, 8, 3), session)
    with pytest.warns(UserWarning, match="'sdt' is unknown"):
        octet.preprocess(noise(8, 8, 3), config={"version": 1, "sdt": 1})
