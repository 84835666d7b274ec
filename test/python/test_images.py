"""Decoding and preprocessing, against Pillow."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from image_models import PHOTOGRAPH, identity
from onnx import TensorProto
from PIL import Image, ImageOps, PngImagePlugin

MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])
FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"]


def noise(width, height):
    """Full-range noise overshoots every filter, so that clamping is tested too."""
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), "u1"))


def resize_and_crop(image, short=256, crop=224, name="bilinear", offset=round):
    """torchvision's Resize and CenterCrop, which only choose sizes for Pillow."""
    size = [short * side // min(image.size) for side in image.size]
    image = image.resize(size, Image.Resampling[name.upper()])
    left, top = (offset((s - crop) / 2) if s >= crop else -((crop - s) // 2) for s in size)
    return np.asarray(image.crop((left, top, left + crop, top + crop)))


def normalise(pixels, mean=MEAN, std=STD):
    values = (pixels.astype(np.float32) / np.float32(255) - np.float32(mean)) / np.float32(std)
    return values.transpose(2, 0, 1)[None]


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def preprocess(octet, tmp_path):
    """Takes a Pillow image or a file's bytes. Gives the tensor, or with `status` the message."""

    def run(image, *flags, shape=(1, 3, "h", "w"), status=0, **model):
        file = tmp_path / "picture é 1.JPEG"
        file.write_bytes(image if isinstance(image, bytes) else encode(image, "BMP"))
        arguments = (identity(tmp_path / "m.onnx", shape, **model), file, "-o", tmp_path / "x.npy")
        done = octet("preprocess", *arguments, *flags, status=status)
        return done.stderr if status else np.load(tmp_path / "x.npy")

    return run


@pytest.fixture
def pixels(preprocess):
    """The uint8 crop."""
    model = {"shape": (1, "h", "w", 3), "element_type": TensorProto.UINT8}
    return lambda image, *flags: preprocess(image, *flags, **model)[0]


@pytest.fixture
def decode(pixels):
    """The whole decoded image, given the size that it should have."""

    def run(file, size, *flags):
        sides = f"{size[1]}x{size[0]}"
        return pixels(file, "--resize", sides, "--crop", sides, *flags)

    return run


@pytest.fixture(scope="module")
def photo():
    return Image.open(PHOTOGRAPH).resize((93, 70))


# 341 and 343 make odd margins that round in opposite directions.
@pytest.mark.parametrize("size", [(768, 576), (341, 256), (256, 343), (40, 31), (1, 1), (900, 30)])
def test_the_default_is_exactly_torchvisions(preprocess, size):
    image = noise(*size)
    np.testing.assert_array_equal(preprocess(image), normalise(resize_and_crop(image)))


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("size", [(301, 170), (23, 37), (144, 96)])
def test_every_filter_gives_pillows_bytes(pixels, name, size):
    image = noise(*size)
    actual = pixels(image, "--filter", name.upper(), "--resize", 72, "--crop", 61)
    np.testing.assert_array_equal(actual, resize_and_crop(image, 72, 61, name))


@pytest.mark.parametrize("size", [(90, 70), (3, 500)])
def test_two_sides_stretch(pixels, size):
    actual = pixels(noise(*size), "--resize", "24x40", "--crop", "24x40")
    np.testing.assert_array_equal(actual, noise(*size).resize((40, 24), Image.Resampling.BILINEAR))


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        (["--resize", "32x48"], (32, 48)),
        (["--resize", "320x480"], (320, 480)),
        (["--resize", 35, "--crop", "None"], (35, 45)),
        (["--resize", 100, "--multiple", 32], (96, 128)),
        (["--resize", 45, "--resize-mode", "fit", "--multiple", 14], (28, 42)),
        (["--resize", "none"], (70, 90)),
        (["--resize", "none", "--multiple", 8], (72, 88)),
        (["--resize", "40x60", "--resize-mode", "bounded"], (40, 51)),
        (["--resize", "40x45", "--resize-mode", "bounded"], (35, 45)),
    ],
)
def test_a_model_of_any_size_gets_the_whole_image(pixels, flags, size):
    expected = noise(90, 70).resize(size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(pixels(noise(90, 70), *flags), expected)


def test_only_the_fixed_side_of_an_input_is_cropped(preprocess, photo):
    assert preprocess(photo, "--resize", "64x300", shape=(1, 3, 48, "w")).shape == (1, 3, 48, 300)
    flags = ("--resize", "48x1", "--resize-mode", "cover", "--crop", "none")
    assert preprocess(photo, *flags, shape=(1, 3, 48, "w")).shape == (1, 3, 48, 63)


def test_padding_reaches_the_next_multiple(pixels):
    flags = ("--resize", 64, "--resize-mode", "fit", "--pad-multiple", 32, "--fill", "1,2,3")
    expected = Image.new("RGB", (64, 64), (1, 2, 3))
    expected.paste(noise(128, 72).resize((64, 36), Image.Resampling.BILINEAR), (0, 14))
    np.testing.assert_array_equal(pixels(noise(128, 72), *flags), expected)


def test_an_input_may_lack_the_batch_axis(preprocess, photo):
    expected = normalise(resize_and_crop(photo, 64, 56))[0]
    np.testing.assert_array_equal(preprocess(photo, shape=(3, 56, 56)), expected)
    np.testing.assert_array_equal(preprocess(photo, shape=(56, 56, 3)), expected.transpose(1, 2, 0))
    assert "CHW" in preprocess(photo, shape=("N", 28, 28), status=1)


def test_a_crop_past_the_edge_is_padded(pixels):
    image = noise(50, 33)
    actual = pixels(image, "--resize", 21, "--crop", 28)
    np.testing.assert_array_equal(actual, resize_and_crop(image, 21, 28))


def test_fit_letterboxes(pixels):
    image = noise(80, 40)
    actual = pixels(image, "--resize", 32, "--crop", 32, "--resize-mode", "fit", "--fill", "1,2,3")
    expected = ImageOps.pad(image, (32, 32), Image.Resampling.BILINEAR, color=(1, 2, 3))
    np.testing.assert_array_equal(actual, expected)


def test_flags_change_the_normalisation(preprocess, photo):
    flags = ("--channels", "bgr", "--divisor", 1, "--mean", "104, 117, 123", "--std", 2)
    expected = (resize_and_crop(photo)[..., ::-1] - np.float32([104, 117, 123])) / 2
    np.testing.assert_array_equal(preprocess(photo, *flags)[0], expected.transpose(2, 0, 1))


def test_the_input_decides_size_layout_channels_batch_and_type(preprocess, photo):
    crop = resize_and_crop(photo, 64, 56)
    expected = normalise(crop)
    np.testing.assert_array_equal(
        preprocess(photo, shape=("N", 56, 56, 3)), expected.transpose(0, 2, 3, 1)
    )
    np.testing.assert_array_equal(preprocess(photo, shape=(2, 3, 56, 56)), expected.repeat(2, 0))
    half = preprocess(photo, shape=(1, 3, 56, 56), element_type=TensorProto.FLOAT16)
    np.testing.assert_array_equal(half, expected.astype(np.float16))
    gray = np.asarray(Image.fromarray(crop).convert("L"))[..., None]
    np.testing.assert_array_equal(
        preprocess(photo, shape=(1, 1, 56, 56)), normalise(gray, MEAN[0], STD[0])
    )


def test_flags_override_the_stored_recipe(preprocess, photo):
    recipe = {"version": 1, "resize": 48, "crop": 40, "filter": "bicubic", "mean": 0.5, "std": 0.5}
    actual = preprocess(photo, "--std", 0.25, metadata={"octet.preprocessing": json.dumps(recipe)})
    expected = normalise(resize_and_crop(photo, 48, 40, "bicubic"), 0.5, 0.25)
    np.testing.assert_array_equal(actual, expected)


TIMM = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "resample": 3}
MOBILENET = {"image_processor_type": "MobileNetV2ImageProcessor", "size": {"shortest_edge": 256}}


@pytest.mark.parametrize(
    ("config", "steps", "statistics"),
    [
        ({"pretrained_cfg": TIMM}, (235, 224, "bicubic", round), (MEAN, STD)),
        (CONVNEXT | {"image_std": [1, 2, 4]}, (256, 224, "bicubic", int), (0.5, [1, 2, 4])),
        (MOBILENET | {"do_normalize": False}, (256, 224, "bilinear", int), (0, 1)),
    ],
)
def test_a_hubs_configuration_is_followed(preprocess, tmp_path, config, steps, statistics):
    image = noise(343, 256)
    (tmp_path / "config.json").write_text(json.dumps(config))
    actual = preprocess(image, "--preprocessing", tmp_path / "config.json")
    np.testing.assert_array_equal(actual, normalise(resize_and_crop(image, *steps), *statistics))


def processor(family, **fields):
    return {"image_processor_type": f"{family}ImageProcessor", **fields}


def bounds(shortest, longest):
    return {"shortest_edge": shortest, "longest_edge": longest}


# The sizes are those that transformers gives an image of 48 x 64.
@pytest.mark.parametrize(
    ("config", "size", "crop", "name"),
    [
        ({"image_processor": processor("Siglip", size=[30, 20])}, (30, 20), None, "bicubic"),
        (processor("ViT", size=41, do_center_crop=True, crop_size=30), (41, 41), 30, "bilinear"),
        (processor("MobileNetV2", size=bounds(42, 48), crop_size=32), (36, 48), 32, "bilinear"),
        (processor("ConvNext", size=32), (36, 48), 32, "bicubic"),
        (processor("Beit", size=32), (32, 32), None, "bicubic"),
        (processor("CLIP", size=24, do_center_crop=False), (24, 32), None, "bicubic"),
        (processor("Detr"), (800, 1066), None, "bilinear"),
        (processor("Detr", size=bounds(40, 50)), (38, 50), None, "bilinear"),
        (processor("Detr", size=60, max_size=70), (52, 70), None, "bilinear"),
        (processor("Detr", do_resize=False), (48, 64), None, "bilinear"),
    ],
)
def test_a_processor_has_its_own_geometry(pixels, tmp_path, config, size, crop, name):
    (tmp_path / "config.json").write_text(json.dumps(config))
    expected = np.asarray(noise(64, 48).resize(size[::-1], Image.Resampling[name.upper()]))
    if crop:
        top, left = ((side - crop) // 2 for side in size)
        expected = expected[top : top + crop, left : left + crop]
    actual = pixels(noise(64, 48), "--preprocessing", tmp_path / "config.json")
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("mode", "kind", "options", "tolerance"),
    [
        *((mode, "PNG", {}, 0) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *((mode, "BMP", {}, 0) for mode in ("RGB", "L", "P")),
        ("RGBA", "WEBP", {"lossless": True}, 0),
        ("RGB", "WEBP", {}, 0),
        *((mode, "JPEG", {}, 3) for mode in ("RGB", "L", "CMYK")),
        ("RGB", "JPEG", {"progressive": True}, 3),
        ("RGB", "JPEG", {"restart_marker_rows": 1, "subsampling": 0}, 3),
    ],
)
def test_every_kind_of_file_decodes_as_in_pillow(decode, photo, mode, kind, options, tolerance):
    file = encode(photo.convert(mode), kind, **options)
    expected = np.int16(Image.open(io.BytesIO(file)).convert("RGB"))
    np.testing.assert_allclose(decode(file, photo.size), expected, rtol=0, atol=tolerance)


def without_segment(file, marker, count=99):
    """A JPEG without the first `count` segments of a kind."""
    for _ in range(count):
        start = file.find(bytes([0xFF, marker]), 0, file.index(b"\xff\xda"))
        if start >= 0:
            file = file[:start] + file[start + 2 + int.from_bytes(file[start + 2 :][:2], "big") :]
    return file


@pytest.mark.parametrize(
    ("mode", "options", "change"),
    [
        ("RGB", {}, lambda file: file.replace(b"\xff\xda", b"\0\0\xff\xda")),
        ("RGB", {}, lambda file: file.replace(b"\xff\xc4", b"junk\xff\xc4")),
        ("RGB", {"progressive": True}, lambda file: file.replace(b"\xff\xda", b"\0\xff\xda", 1)),
        (
            "RGB",
            {"restart_marker_rows": 1},
            lambda f: f.replace(b"\xff\xd1", bytes(9) + b"\xff\xd1"),
        ),
        ("RGB", {}, lambda file: without_segment(file, 0xC4)),
        ("RGB", {}, lambda file: without_segment(file, 0xC4, 1)),
        ("L", {}, lambda file: without_segment(file, 0xC4)),
        ("CMYK", {}, lambda file: without_segment(file, 0xEE)),
        ("RGB", {}, lambda file: file[:-2]),
    ],
)
def test_a_jpeg_as_a_webcam_writes_it_gives_the_picture(decode, photo, mode, options, change):
    file = encode(photo.convert(mode), "JPEG", **options)
    assert change(file) != file
    expected = np.int16(Image.open(io.BytesIO(file)).convert("RGB"))
    np.testing.assert_allclose(decode(change(file), photo.size), expected, rtol=0, atol=3)


def test_a_jpeg_that_lost_pixels_is_refused_by_either_decoder(preprocess, photo):
    frame = without_segment(encode(photo, "JPEG"), 0xC4)
    progressive = encode(photo, "JPEG", progressive=True)
    for file in (frame[:-200], frame[:-200] + b"\xff\xd9", progressive.rpartition(b"\xff\xc4")[0]):
        assert "truncated" in preprocess(file, status=1)
    assert "past the limit" in preprocess(frame, "--max-pixels", 99, status=1)


def test_a_compressed_bmp_is_refused_by_name(preprocess, photo):
    file = bytearray(encode(photo.convert("P"), "BMP"))
    file[30] = 1
    assert "run-length" in preprocess(bytes(file), status=1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("field", ['<a tiff:Orientation="6"/>', "<tiff:Orientation>6</a>"])
def test_xmp_gives_the_orientation_unless_exif_does(decode, photo, kind, field):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", field)
    options = {"pnginfo": text} if kind == "PNG" else {"xmp": field.encode()}
    exif = Image.Exif()
    for tags, turns in [({0x010F: "maker"}, -1), ({0x0112: 1}, 0)]:
        exif.update(tags)
        file = encode(photo, kind, exif=exif, **options)
        expected = np.rot90(np.int16(Image.open(io.BytesIO(file))), turns)
        np.testing.assert_allclose(decode(file, expected.shape[1::-1]), expected, atol=3)


def test_sixteen_bit_png_is_scaled_and_not_clipped(decode, photo):
    gray = photo.convert("L")
    file = encode(Image.fromarray(np.uint16(gray) * 257), "PNG")
    np.testing.assert_array_equal(decode(file, photo.size), gray.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "byte_order"), [("JPEG", ">"), ("PNG", "<"), ("WEBP", "<")])
def test_exif_orientation_is_applied_unless_turned_off(
    decode, photo, kind, byte_order, orientation
):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x010F: "maker", 0x0112: orientation})
    file = encode(photo, kind, exif=exif)
    stored = Image.open(io.BytesIO(file))
    upright = ImageOps.exif_transpose(stored)
    np.testing.assert_allclose(decode(file, upright.size), np.int16(upright), atol=3)
    np.testing.assert_allclose(decode(file, stored.size, "--no-exif"), np.int16(stored), atol=3)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
def test_a_truncated_or_oversized_file_is_named(preprocess, photo, kind):
    file = encode(photo, kind)
    message = preprocess(file[: len(file) // 2], status=1)
    assert "picture é 1.JPEG" in message
    assert "truncated" in message
    assert "93x70 pixels, past the limit of 99" in preprocess(file, "--max-pixels", 99, status=1)


@pytest.mark.parametrize("size", [(8660, 5774), (30000, 200)])
def test_a_huge_photograph_or_a_panorama_is_read(pixels, size):
    image = Image.new("L", size, 40)
    image.paste(200, (size[0] // 2, 0, *size))
    crop = pixels(encode(image, "JPEG"))
    np.testing.assert_allclose(crop[:, :100], 40, atol=2)
    np.testing.assert_allclose(crop[:, 124:], 200, atol=2)


def test_other_files_are_called_what_they_are(preprocess, photo):
    for file, name in [(encode(photo, "TIFF"), "TIFF"), (b"", "empty"), (b"<html>", "HTML")]:
        assert name in preprocess(file, status=1)


def png(width, height, data):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(data), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def test_a_small_file_cannot_ask_for_much_memory(preprocess):
    assert "past the limit" in preprocess(png(30000, 30000, b""), status=1)
    assert "damaged" in preprocess(png(1, 1, bytes(8_000_000)), status=1)


def test_an_overlong_huffman_table_is_refused(preprocess, photo):
    file = bytearray(encode(photo, "JPEG"))
    counts = file.index(b"\xff\xc4") + 5
    file[counts : counts + 16] = b"\xff" * 16
    assert "Huffman" in preprocess(bytes(file), status=1)


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--crop", "64"], 1, "gives 1x3x64x64, but input 'x' is 1x3x32x32"),
        (["--multiple", "32"], 1, "but input 'x' is 1x3x32x32"),
        (["--multiple", "8", "--crop", "32"], 2, "place of --crop"),
        (["--mean", "123,116,103"], 1, "divisor of 1"),
        (["--std", "0"], 1, "must be positive"),
        (["--resize", "20000"], 1, "from 1 to 8192"),
        (["--resize", "big"], 2, "'big'"),
        (["--mean", "1,2"], 2, "1 or 3 numbers"),
        (["--filter", "box"], 2, "bilinear, bicubic"),
    ],
)
def test_a_bad_recipe_names_its_fault(preprocess, photo, flags, status, cause):
    assert cause in preprocess(photo, *flags, shape=(1, 3, 32, 32), status=status)
