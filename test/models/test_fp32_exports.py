"""What PyTorch's two exporters write gives PyTorch's results, on the fast kernels."""

import pytest

from bench.zoo.exported import EXPORT_BATCH, NETWORKS, TWO_VARIANTS

HEAVY_OPERATORS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU"}
# Quick to export, and between them most kinds of layer.
LIGHT = {"mnist", "prelu", "several_io", "lstm", "super_resolution", "dcgan_generator"}
LIGHT |= {"split_concat", "mobilenet_v3_large"}
EXPORTS = [
    pytest.param(
        network,
        variant,
        id=f"{network.name}-{variant}",
        marks=[pytest.mark.light] if network.name in LIGHT and variant in TWO_VARIANTS else [],
    )
    for network in NETWORKS
    for variant in network.variants
]


@pytest.mark.parametrize(("network", "variant"), EXPORTS)
def test_matches_pytorch(octet, assert_close, network, variant):
    for batch in (EXPORT_BATCH, 1) if variant.dynamic_batch else (EXPORT_BATCH,):
        outputs = octet.run(network.file(variant), network.feeds(batch))
        assert_close(outputs, network.pytorch_outputs(batch))


@pytest.mark.parametrize(("network", "variant"), EXPORTS)
def test_heavy_operators_avoid_the_reference_provider(octet, network, variant):
    shapes = [
        f"--shape={name}={'x'.join(map(str, array.shape))}"
        for name, array in network.feeds(EXPORT_BATCH).items()
    ]
    steps = octet.steps(network.file(variant), *shapes)
    slow = [s for s in steps if s["provider"] == "reference" and HEAVY_OPERATORS & set(s["ops"])]
    assert steps
    assert not slow
