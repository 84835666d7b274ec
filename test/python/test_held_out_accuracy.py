"""What the default recipe loses on a pretrained network, on photographs that it has not seen."""

import pytest

# Measured on these subsets: the default recipe gives 0.0033 and 98.0%, and MinMax 0.0109 and 94.4%.
MOST_KL = 0.0045
LEAST_AGREEMENT = 0.965


@pytest.fixture(scope="module")
def measure(octet, test_data, tmp_path_factory):
    def every(step, name):
        folder = tmp_path_factory.mktemp(name)
        files = sorted(file for file in test_data(f"imagenet/{name}").rglob("*") if file.is_file())
        for file in files[::step]:
            (folder / file.name).symlink_to(file.resolve())
        return folder

    fp32 = test_data("models/pretrained/squeezenet1_1.onnx")
    calibration, validation = every(4, "calibration"), every(2, "validation")

    def quantize_and_compare(*flags):
        int8 = tmp_path_factory.mktemp("int8") / "model.onnx"
        octet("quantize", fp32, "--calibration", calibration, "-o", int8, "--threads", 1, *flags)
        result = octet.json("compare", fp32, int8, "--data", validation, "--threads", 1)
        return result["mean_kl"], result["top1_agreement"]

    return quantize_and_compare


def test_the_default_recipe_is_within_the_bounds(measure):
    kl, agreement = measure()
    assert kl <= MOST_KL
    assert agreement >= LEAST_AGREEMENT


def test_plain_minmax_is_outside_both(measure):
    kl, agreement = measure("--method", "minmax")
    assert kl > MOST_KL
    assert agreement < LEAST_AGREEMENT
