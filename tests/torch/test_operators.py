"""A part of what tools/sweep_torch.py does, and what PyTorch's database of operators cannot check."""

import math
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import support
import torch
from torch.nn import functional
from torch.testing import assert_close

import caulk as ck

pytestmark = pytest.mark.usefixtures("caulk_device")
ROOT = Path(__file__).parents[2]

# With a dot in front, a name is in `nn.functional`.
WITH_GRADIENTS = """
    addmm addbmm cat cdist clamp cummax digamma div.floor_rounding erfinv fmax gather i0 index_add index_put
    index_reduce.amax lgamma linalg.cholesky linalg.det linalg.qr linalg.solve log_softmax logcumsumexp
    masked_scatter max.reduction_with_dim median pow scatter_reduce.mean sort special.log_ndtr std_mean take
    .adaptive_avg_pool2d .adaptive_max_pool2d .avg_pool2d .batch_norm .conv2d .conv_transpose1d .cross_entropy
    .ctc_loss .embedding .embedding_bag .gelu .grid_sample .group_norm .interpolate.bilinear .layer_norm
    .max_pool2d .mish .multi_margin_loss .multilabel_margin_loss .pad.reflect .rms_norm .silu
"""
CASES = {
    ("values", "float32"): """
        arange argmax as_strided_scatter bucketize equal frexp histc isin kthvalue linalg.inv linalg.lu
        linalg.eigvalsh linalg.householder_product linalg.lstsq linalg.slogdet linalg.svdvals
        masked_select mode native_batch_norm nextafter nonzero put repeat_interleave
        searchsorted special.ndtri special.zeta topk unique
    """,
    ("values", "int64"): "add bincount bitwise_left_shift cumsum gcd index_add remainder sort sum .one_hot",
    ("values", "bool"): "add any bitwise_xor eq masked_fill scatter where",
    ("values", "float64"): "exp lgamma linalg.solve mm polygamma.polygamma_n_2 softmax special.i1e var",
    ("values", "bfloat16"): "add addmm mean nextafter .cross_entropy .layer_norm .max_pool2d",
    ("values", "float16"): "cumsum frexp mul scatter_add softmax .conv2d",
    ("values", "complex64"): "abs angle fft.hfft index_put linalg.lu_solve sgn var vdot .pad.constant",
    ("out", "float32"): "add cat cumsum lu max.reduction_with_dim mm sort topk",
    ("gradients", "complex64"): ".pad.replicate",
    ("out", "complex64"): "linalg.vector_norm",
    ("in-place", "float32"): "clamp cumsum index_put masked_scatter scatter_add tril",
    ("strided", "float32"): "bmm gather linalg.det sum topk .avg_pool2d .conv2d .layer_norm",
    ("compiled", "float32"): "_unsafe_masked_index repeat_interleave .bilinear",
    ("errors", "float32"): "bucketize cat index_add kthvalue masked_scatter .max_pool2d",
}


def entries(names):
    return [f"nn.functional{name}" if name.startswith(".") else name for name in names.split()]


def verdict(name, check, dtype="float32", most=2):
    import operator_database

    with warnings.catch_warnings(action="ignore"):
        return operator_database.verify(name, check, dtype, most)


@pytest.mark.parametrize("name", entries(WITH_GRADIENTS))
def test_values_and_gradients_agree_with_the_cpu(name):
    assert verdict(name, "values") == "agrees"
    assert verdict(name, "gradients") in ("agrees", "as accurate")


@pytest.mark.parametrize(
    ("check", "dtype", "name"), [(*kind, name) for kind, names in CASES.items() for name in entries(names)]
)
def test_other_dtypes_and_forms_agree_with_the_cpu(check, dtype, name):
    assert verdict(name, check, dtype) in ["agrees", *["as accurate"] * ("16" in dtype)]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in entries("linalg.solve .batch_norm .cross_entropy .max_pool2d")),
        ("nn.functional.embedding", "float64"),
        ("nn.functional.layer_norm", "bfloat16"),
    ],
)
def test_gradients_agree_on_a_pi(name, dtype):
    from caulk.torch import as_tensor

    with torch.caulk.device(as_tensor(ck.device(support.SOFTWARE["lavapipe"], "pi5").empty(0)).device):
        assert verdict(name, "gradients", dtype) in ("agrees", "as accurate")


@pytest.mark.parametrize("change", [lambda x: x * 1.001, torch.Tensor.double, lambda x: x[None]])
def test_the_comparison_notices_a_fault(monkeypatch, change):
    import operator_database

    entry = operator_database.ENTRIES["exp"]
    monkeypatch.setattr(entry, "op", lambda x: x.exp() if x.is_cpu else change(x.exp()))
    assert operator_database.outcome("exp", "values", "float32", None)[0] == "wrong"


@pytest.mark.parametrize("shape", [(2, 21, 19), (19, 37)])
def test_factors_of_several_panels_are_lapacks(shape):
    x = torch.randn(shape)
    assert_close(torch.linalg.lu_factor(x.to("caulk")), torch.linalg.lu_factor(x), check_device=False)
    x = x + 30 * torch.eye(*shape[-2:])
    _, lower, upper = torch.linalg.lu(x.to("caulk"), pivot=False)
    assert_close(lower.cpu() @ upper.cpu(), x)


def test_a_singular_matrix_is_reported_and_its_solutions_are_not_finite():
    x = torch.tensor([[1.0, 2, 3], [2, 4, 6], [1, 2, 4]], device="caulk")
    for function in (torch.linalg.inv, lambda x: torch.linalg.solve(x, x)):
        with pytest.raises(torch.linalg.LinAlgError, match="singular"):
            function(x)
    assert x.det().item() == 0 and torch.linalg.lu_factor_ex(x).info.item() == 2
    found = torch.linalg.solve_triangular(x - 4 * torch.eye(3, device="caulk") * (x[1] == 4), x, upper=True)
    assert found.isfinite().all(1).tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["linalg.eigh", "linalg.svd"])
def test_vectors_are_the_cpus_but_for_their_signs(name):
    assert verdict(name, "values", most=3) in ("agrees", "equivalent")
    assert verdict(name, "gradients", most=3) in ("agrees", "as accurate")


def test_an_exponential_scales_each_matrix_by_its_own_norm():
    x = torch.randn(3, 4, 4, dtype=torch.float64) * torch.tensor([0.01, 1, 9])[:, None, None]
    assert_close(x.to("caulk").matrix_exp().cpu(), x.matrix_exp())


def test_a_determinants_gradient_follows_either_order_in_memory():
    for x in (matrix := torch.randn(3, 3), matrix.T):
        ours = x.to("caulk").requires_grad_()
        ours.det().backward()
        assert_close(ours.grad.cpu(), x.det() * x.inverse().T)


def test_a_norm_drops_a_last_axis_of_size_one():
    x = torch.randn(3, 1)
    assert_close(torch.linalg.vector_norm(x.to("caulk"), dim=-1).cpu(), x[:, 0].abs())


def test_a_convolution_refuses_a_negative_dilation():
    x = torch.ones(1, 1, 4, device="caulk")
    with pytest.raises(RuntimeError, match="dilation"):
        functional.conv1d(x, x[..., :2], dilation=-1)


def test_labels_after_the_end_do_not_count():
    x, target = torch.randn(5), torch.tensor([2, -1, 4, 1, 3])
    found = functional.multilabel_margin_loss(x.to("caulk"), target.to("caulk"))
    assert_close(found.cpu(), functional.multilabel_margin_loss(x, target))


@pytest.mark.parametrize("name", ["igamma", "linalg.eig", "to_sparse"])
def test_what_is_missing_is_refused(name):
    with pytest.raises(NotImplementedError):
        verdict(name, "values")


def test_a_missing_operator_runs_on_the_cpu_only_if_asked(monkeypatch):
    monkeypatch.setattr("caulk._torch.fallback._announced", set())
    x = torch.rand(2, 3) + 1
    ours, out = x.to("caulk"), torch.empty(0, device="caulk")
    with pytest.raises(NotImplementedError, match=r"aten::igamma .* CAULK_TORCH_FALLBACK=1"):
        torch.igamma(ours, ours)
    monkeypatch.setenv("CAULK_TORCH_FALLBACK", "1")
    with pytest.warns(RuntimeWarning, match="aten::igamma runs on the CPU") as caught:
        found = torch.igamma(ours, ours), torch.igamma(ours, ours), torch.igamma(ours, ours, out=out)
    assert len(caught) == 1 and found[2] is out
    for each in found:
        assert each.device == ours.device
        assert_close(each.cpu(), torch.igamma(x, x))


OUT_OF_RANGE = {
    "index": lambda x, at: x[at],
    "index_put": lambda x, at: x.index_put_((at,), x.new_ones(())),
    "index_add": lambda x, at: x.index_add_(0, at, x.new_ones(2, 3)),
    "embedding": lambda x, at: functional.embedding(at, x),
    "embedding's gradient": lambda x, at: torch.ops.aten.embedding_dense_backward(x, at, 2, -1, False),
    "scatter": lambda x, at: x.scatter_(1, at[:, None], 1.0),
    "nll_loss": lambda x, at: functional.nll_loss(x, at),
    "assertion": lambda x, at: torch._assert_async((at.abs() < 3).all(), "it is out of range"),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_an_index_out_of_range_is_reported_and_harms_nothing_else(name):
    for bad in (3, -4, 1 << 32):
        whole = torch.zeros(3, 2, 3, device="caulk")
        with pytest.raises(ck.KernelError, match="out of range"):
            OUT_OF_RANGE[name](whole[1], torch.tensor([0, bad], device="caulk"))
            torch.caulk.synchronize()
        assert not whole[::2].any()


def full(value):
    return torch.full((20_000,), value, device="caulk")


# How to draw, and the mean and variance of what is drawn.
DRAWS = {
    "bernoulli": (lambda: full(0.0).bernoulli_(), 0.5, 0.25),
    "exponential": (lambda: full(0.0).exponential_(2), 0.5, 0.25),
    "geometric": (lambda: full(0.0).geometric_(0.25), 4, 12),
    "randint": (lambda: torch.randint_like(full(0), -2, 8), 2.5, 8.25),
    "multinomial": (lambda: torch.tensor([1.0, 0, 3], device="caulk").multinomial(20_000, True), 1.5, 0.75),
    "race": (
        lambda: (full(1.0)[:, None] * torch.arange(3, device="caulk")).multinomial(2)[:, 0],
        5 / 3,
        2 / 9,
    ),
    "small gamma": (lambda: torch.distributions.Gamma(full(0.5), 1).sample(), 0.5, 0.5),
    "large gamma": (lambda: torch.distributions.Gamma(full(30.0), 1).sample(), 30, 30),
    "beta": (lambda: torch.distributions.Beta(full(2.0), full(3.0)).sample(), 0.4, 0.04),
    "small poisson": (lambda: torch.poisson(full(1.5)), 1.5, 1.5),
    "large poisson": (lambda: torch.poisson(full(400.0)), 400, 400),
    "rrelu": (lambda: functional.rrelu(full(-1.0), 0, 1, training=True), -0.5, 1 / 12),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_their_distributions_moments(name):
    draw, mean, variance = DRAWS[name]
    x = draw().cpu().double()
    for terms, expected in ((x, mean), ((x - mean) ** 2, variance)):
        assert abs(terms.mean() - expected) <= 5 * terms.std() / math.sqrt(len(x))


def test_the_manuals_table_is_current(tmp_path):
    from caulk._torch import _TESTED

    if not torch.__version__.startswith(f"{_TESTED[-1]}."):
        pytest.skip("the table is for the newest version of PyTorch")
    subprocess.run([sys.executable, ROOT / "tools/list_torch_operators.py", tmp_path / "page"], check=True)
    assert (ROOT / "docs/pytorch-operators.md").read_text() == (tmp_path / "page").read_text()
