"""Weights of a few bits in each spelling: ONNX Runtime's results, on the kernels for blocks."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from test_dialects import Net

MICROSOFT = {"domain": "com.microsoft"}
DEPTH, COLUMNS = 288, 70


@pytest.fixture
def check(octet, oracle, assert_close, tmp_path):
    def check_net(net, output, kernel, dtype=np.float32, tolerance=1e-5):
        path = net.save(tmp_path / "model.onnx", output, dtype)
        assert_close(octet.run(path, net.feeds), oracle(path, net.feeds), tolerance)
        assert kernel in [step["kernel"].rpartition("_")[0] for step in octet.steps(path)]

    return check_net


def nibbles(net, kind, *shape):
    packed = net.integers(np.uint8, (int(np.prod(shape)) + 1) // 2)
    return helper.make_tensor("", kind, shape, packed.tobytes(), raw=True)


def nbits(net, x, bits=4, block=32, zeros=None, dtype=np.float32, groups="", **attributes):
    blocks = -(-DEPTH // block)
    zero_points = {
        None: "",
        "packed": net.integers(np.uint8, COLUMNS, -(-blocks * bits // 8)),
        "float": net.scales(COLUMNS, blocks, low=0, high=2**bits).astype(dtype),
    }
    codes = net.integers(np.uint8, COLUMNS, blocks, block * bits // 8)
    scales = net.scales(COLUMNS, blocks, low=-0.02).astype(dtype)
    bias = net.noise(COLUMNS).astype(dtype)
    sizes = {"K": DEPTH, "N": COLUMNS, "bits": bits, "block_size": block}
    inputs = (net.input(x.astype(dtype)), codes, scales, zero_points[zeros], groups, bias)
    return net.MatMulNBits(*inputs, **sizes, **attributes, **MICROSOFT)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(2, None), (2, "packed"), (4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed")],
)
def test_matmul_nbits(check, rows, block, bits, zeros):
    net = Net()
    check(net, nbits(net, net.noise(1, rows, DEPTH), bits, block, zeros), "block_matmul")


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits_with_int8_activations(check, rows, block, zeros, bits):
    """Whether ONNX Runtime rounds too depends on the bits and on the CPU."""
    net = Net()
    y = nbits(net, net.noise(rows, DEPTH), bits, block, zeros, accuracy_level=4)
    check(net, y, "block_matmul_int8", tolerance=0.01)


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_matmul_nbits_in_float16(check, zeros):
    net = Net()
    y = nbits(net, net.noise(3, DEPTH), zeros=zeros, dtype=np.float16)
    check(net, y, "block_matmul", np.float16, 2e-3)


def test_matmul_nbits_with_scattered_blocks(check):
    net = Net()
    groups = net.random.permutation(np.arange(DEPTH, dtype=np.int32) // 32)
    check(net, nbits(net, net.noise(3, DEPTH), zeros="float", groups=groups), "block_matmul")


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"bits": 3}, "must be 2, 4 or 8"),
        ({"block": 24}, "power of two"),
        ({"weight_prepacked": 1}, "weight_prepacked"),
        ({"novelty": 1}, "novelty"),
        ({"groups": np.full(DEPTH, 9, np.int32)}, "g_idx"),
    ],
)
def test_a_refusal_names_its_reason(octet, tmp_path, attributes, words):
    net = Net()
    path = net.save(tmp_path / "model.onnx", nbits(net, net.noise(1, DEPTH), **attributes))
    assert words in octet("inspect", path, status=1).stderr


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4(check, rows, kind):
    net = Net()
    codes = net.integers(np.uint8, DEPTH * COLUMNS // 2)
    inputs = (net.input(net.noise(rows, DEPTH)), codes, net.scales(DEPTH * COLUMNS // 64))
    y = net.MatMulBnb4(*inputs, K=DEPTH, N=COLUMNS, block_size=64, quant_type=kind, **MICROSOFT)
    check(net, y, "block_matmul")


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "bits"),
    [(TensorProto.INT4, 4), (TensorProto.UINT4, 4), (TensorProto.UINT8, 4), (TensorProto.UINT8, 8)],
)
def test_gather_block_quantized(check, kind, bits, has_zeros):
    net, blocks = Net(21), DEPTH // 32
    if kind == TensorProto.UINT8:
        table = net.integers(np.uint8, COLUMNS, DEPTH * bits // 8)
        zeros = net.integers(np.uint8, COLUMNS, -(-blocks * bits // 8))
    else:
        table, zeros = nibbles(net, kind, COLUMNS, DEPTH), nibbles(net, kind, COLUMNS, blocks)
    rows = net.input(np.array([[0, 69], [-2, 33]]))
    inputs = (table, rows, net.scales(COLUMNS, blocks), *([zeros] if has_zeros else []))
    check(
        net,
        net.GatherBlockQuantized(*inputs, block_size=32, bits=bits, **MICROSOFT),
        "block_gather",
    )


@pytest.mark.parametrize("kind", [TensorProto.INT4, TensorProto.UINT4])
def test_blocked_dequantize_before_matmul(check, kind):
    net, blocks = Net(21), DEPTH // 32
    codes, zeros = nibbles(net, kind, DEPTH, COLUMNS), nibbles(net, kind, blocks, COLUMNS)
    scales = net.scales(blocks, COLUMNS, low=-0.02)
    weights = net.DequantizeLinear(codes, scales, zeros, axis=0, block_size=32)
    check(net, net.MatMul(net.input(net.noise(2, 5, DEPTH)), weights), "block_matmul")


def test_int8_weights_with_float_activations(check):
    net = Net()
    weights = net.symmetric(net.weights(COLUMNS, DEPTH))
    y = net.Gemm(net.input(net.noise(5, DEPTH)), weights, net.noise(COLUMNS), transB=1)
    check(net, y, "block_matmul")
