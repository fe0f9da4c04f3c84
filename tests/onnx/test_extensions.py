"""onnxruntime's own operators, against onnxruntime."""

import numpy as np
import pytest
from onnx_support import assert_like_onnxruntime, integers, model, normal, one_node

import caulk as ck
from caulk.onnx import InferenceSession


def codes(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


X, Y, Z = (normal(2, 3, 32, seed=seed) for seed in range(3))
GAIN, SHIFT, BIAS = (normal(32, seed=seed) for seed in range(3))
PAST = normal(2, 1, 5, 16), normal(2, 1, 5, 16, seed=1)
TABLES = np.cos(normal(9, 8)), np.sin(normal(9, 8))
MASK, STEP, ZERO = np.int32([[1, 1, 1], [1, 1, 0]]), np.float32(0.0213), np.uint8(120)
GROUPED = "GroupQueryAttention<num_heads=2, kv_num_heads=1"
CASES = {
    "bias-gelu": ("BiasGelu", X, BIAS),
    "fast-gelu": ("FastGelu", X),
    "quick-gelu": ("QuickGelu<alpha=1.0>", X),
    "product": ("FusedMatMul<alpha=0.5, transB=1, transBatchA=1>", normal(3, 2, 32), Y),
    "skip": ("SkipLayerNormalization<epsilon=0.1>", X, Y, GAIN, SHIFT, BIAS),
    "skip-rms": ("SkipSimplifiedLayerNormalization<epsilon=0.1>", X, Y, GAIN),
    "embed": ("EmbedLayerNormalization:2", MASK * 2, 1 - MASK, X[0], Y[0], Z[0], GAIN, SHIFT, MASK),
    "attention": ("Attention<num_heads=2>", X, normal(32, 96) / 6, normal(96), np.int32([3, 2])),
    "causal": (
        "Attention<num_heads=2, unidirectional=1>:2",
        X,
        normal(32, 96) / 6,
        normal(96),
        None,
        normal(2, 2, 2, 4, 16),
    ),
    "multi-head": (
        "MultiHeadAttention<num_heads=2, scale=0.1>",
        X,
        Y,
        Z,
        normal(96),
        MASK,
        normal(1, 2, 3, 3),
    ),
    "rotary": ("RotaryEmbedding", X, np.int64([[0, 1, 2], [4, 5, 8]]), *TABLES),
    "rotary-part": (
        "RotaryEmbedding<interleaved=1, num_heads=1, rotary_embedding_dim=16>",
        X,
        np.int64([2]),
        *TABLES,
    ),
    "prompt": (
        f"{GROUPED}, local_window_size=2>:3",
        X,
        Y[..., :16],
        Z[..., :16],
        *(each[:, :, :0] for each in PAST),
        np.int32([2, 2]),
        np.int32(3),
    ),
    "token": (
        f"{GROUPED}, do_rotary=1, softcap=0.0>:3",
        normal(2, 1, 64),
        None,
        None,
        *PAST,
        np.int32([5, 3]),
        np.int32(6),
        *TABLES,
    ),
    "grouped-defaults": (
        f'{GROUPED}, smooth_softmax=-1, causal=1, k_quant_type="NONE", qk_norm_epsilon=1e-6, qk_output=0>:3',
        X,
        Y[..., :16],
        Z[..., :16],
        None,
        None,
        np.int32([2, 2]),
        np.int32(3),
    ),
    "rotary-defaults": ("RotaryEmbedding<scale=1.0, is_packed_batching=0>", X, np.int64([1]), *TABLES),
    "four-bits": (
        "MatMulNBits<K=32, N=5, bits=4, block_size=16>",
        X,
        codes(5, 2, 8),
        normal(5, 2),
        codes(5, 1),
        None,
        normal(5),
    ),
    "four-bits-one-row": (
        "MatMulNBits<K=24, N=5, bits=4, block_size=16>",
        normal(1, 24),
        codes(5, 2, 8),
        normal(5, 2),
    ),
    "dynamic": ("DynamicQuantizeMatMul", X, codes(32, 4), STEP, ZERO, normal(4)),
    "add": ("QLinearAdd", codes(3, 4), STEP, ZERO, codes(4), np.float32(0.01), ZERO, np.float32(0.03), ZERO),
    "average": ("QLinearGlobalAveragePool", codes(1, 3, 3, 5), STEP, ZERO, np.float32(0.01), ZERO),
    "gemm": (
        "QGemm<transB=1>",
        codes(3, 8),
        STEP,
        ZERO,
        codes(4, 8),
        STEP,
        ZERO,
        np.int32([9, -99, 999, 0]),
        np.float32(0.1),
        ZERO,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(model_device, name):
    operator, *inputs = CASES[name]
    assert_like_onnxruntime(model_device, *one_node(f"com.microsoft.{operator}", *inputs))


@pytest.mark.parametrize("operator", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_norms_that_are_older_than_the_standard(model_device, operator):
    assert_like_onnxruntime(model_device, *one_node(operator, X, GAIN, opset=12))


def test_a_quantised_lstm_is_within_quantisation_noise(model_device):
    parameters = np.float32([0.002]), np.uint8([128])
    inputs = X, codes(1, 32, 8), codes(1, 2, 8), *[None] * 5, *parameters, *parameters
    case = one_node("com.microsoft.DynamicQuantizeLSTM<hidden_size=2>:3", *inputs)
    assert_like_onnxruntime(model_device, *case, tolerance=0.01)


def test_an_option_that_would_be_ignored_is_refused(any_device):
    proto, _ = one_node(f"com.microsoft.{GROUPED}, softcap=30.0>", *[X] * 12)
    with pytest.raises(ck.UnsupportedError, match=r"with input 11, .*with softcap"):
        InferenceSession(proto, device=any_device)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_a_quantised_embedding(model_device, bits, has_zeros):
    stored = {"table": integers(0, 256, 6, 8 * bits, dtype=np.uint8), "scales": normal(6, 4)}
    stored |= {"zeros": integers(0, 256, 6, bits // 2, dtype=np.uint8)} if has_zeros else {}
    text = f"""(int64[2, 3] at) => (y) {{ y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(
        table, at, scales{", zeros" * has_zeros}) }}"""
    assert_like_onnxruntime(model_device, model(text, **stored), {"at": np.int64([[0, 5, -1], [2, 2, 3]])})
