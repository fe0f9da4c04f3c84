"""Tensors on the device: their dtypes, views, copies and printing, each beside the CPU's."""

import re

import numpy as np
import pytest
import support
import torch
from torch.testing import assert_close

import caulk as ck

DTYPES = [
    getattr(torch, name)
    for name in (
        *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    )
]
VIEWS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "stepped": lambda x: x[1:, ::2, 1::3],
    "selected": lambda x: x[1, :, 2],
    "scalar": lambda x: x[1, 2, 3],
    "empty": lambda x: x[:, 3:],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "reshaped": lambda x: x.view(6, 4).unsqueeze(1),
    "strided": lambda x: x.as_strided((2, 3), (2, 7), 1),
    "split": lambda x: x.chunk(2, 2)[1],
    "bytes": lambda x: x.view(torch.uint8)[..., 2::4],
    "negated": lambda x: torch._neg_view(x[0]),
}


def counting(*shape):
    return torch.arange(float(np.prod(shape))).reshape(shape)


def assert_same(found, expected):
    assert_close(found.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def extremes(dtype):
    if dtype == torch.bool:
        return torch.tensor([True, False, True, True, False])
    if dtype.is_complex:
        return torch.complex(parts := extremes(dtype.to_real()), parts.roll(-1))
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        return torch.tensor([limits.min, limits.max, 1 + limits.eps, torch.inf, torch.nan], dtype=dtype)
    return torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max, 1, 0, 77], dtype=dtype)


def test_these_are_all_of_caulks_dtypes():
    own = [getattr(ck, name) for name in ck.__all__]
    names = {np.dtype(each).name for each in own if isinstance(each, type) and issubclass(each, np.generic)}
    assert names == {str(dtype).removeprefix("torch.") for dtype in DTYPES}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_dtype_keeps_its_extremes(dtype, caulk_device):
    x = (host := extremes(dtype)).to("caulk")
    assert (x.device, x.dtype) == (caulk_device, dtype)
    assert_same(x, host)
    assert_same(x[1::2].clone(), host[1::2])
    assert x[1].item() == host[1].item()
    assert_same(torch.tensor([1, 0, 3], device="caulk").to(dtype), torch.tensor([1, 0, 3]).to(dtype))


def test_wide_dtypes_on_a_pi(caulk_device):
    import caulk.torch

    pi = caulk.torch.as_tensor(ck.device(support.SOFTWARE["lavapipe"], "pi5").empty(0)).device
    assert pi.index >= len(ck.devices())
    for host in (torch.tensor([3**25, -7]), torch.tensor([1 / 3, 1e100], dtype=torch.float64)):
        assert_same(host.to(pi) * 12345, host * 12345)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_reads_and_writes_its_base(view, caulk_device):
    x = (host := counting(2, 3, 4)).to("caulk")
    ours, theirs = view(x), view(host)
    assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
    assert_same(ours, theirs)
    assert_same(ours.clone(), theirs)
    for each in (ours, theirs):
        each.add_(1)
    assert_same(x, host)
    for each in (ours, theirs):
        each.copy_(counting(*each.shape))
    assert_same(x, host)


def test_overlapping_views_are_read_but_not_written(caulk_device):
    x = (host := counting(6)).to("caulk")
    assert_same(x.unfold(0, 3, 1) * 2, host.unfold(0, 3, 1) * 2)
    assert_same(x.expand(2, 6), host.expand(2, 6))
    with pytest.raises(RuntimeError, match="more than one element"):
        x.expand(2, 6).copy_(counting(2, 6))


def test_channels_last_survives_copies_and_arithmetic(caulk_device):
    host = counting(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    x = host.to("caulk")
    assert x.stride() == (x * 2).stride() == x.cpu().stride() == host.stride()
    assert x.contiguous().stride() == host.contiguous().stride()
    assert_same(x.contiguous(), host)


def test_resizing_keeps_the_elements_and_the_views(caulk_device):
    x = counting(4).to("caulk")
    tail = x[2:]
    x.resize_(1000)[:4].add_(1)
    assert (x[:4].tolist(), tail.tolist()) == ([1, 2, 3, 4], [3, 4])
    out = torch.empty(0, device="caulk")
    assert torch.add(tail, tail, out=out) is out
    assert out.tolist() == [6, 8]


def test_a_storage_is_bytes(caulk_device):
    x = (host := counting(3)).to("caulk")
    ours, theirs = x.untyped_storage(), host.untyped_storage()
    assert (ours.device, ours.tolist()) == (caulk_device, theirs.tolist())
    for each in (ours, theirs):
        each.byteswap(torch.float32)
        each[0] = 7
    assert_same(x.view(torch.int32), host.view(torch.int32))
    with pytest.raises(NotImplementedError, match="cannot be sliced"):
        ours[4:]
    with pytest.raises(NotImplementedError, match="cannot be resized"):
        ours.resize_(0)
    assert torch.UntypedStorage(12).resize_(8)[4:].nbytes() == 4


def test_copies_between_devices(caulk_device, other_device):
    host = counting(3, 4)
    moved = host.to(caulk_device).T[1:].to(other_device, non_blocking=True)
    assert moved.device == other_device
    assert_same(moved, host.T[1:])
    for source in ("cpu", caulk_device, other_device):
        for destination in ("cpu", caulk_device, other_device):
            into = torch.zeros(3, 4, dtype=torch.int64).to(destination)
            into[1:].copy_(host.to(source)[2])
            assert into.tolist() == [[0] * 4, [8, 9, 10, 11], [8, 9, 10, 11]]


def test_gradients_cross_devices(caulk_device, other_device):
    x = counting(3).to(caulk_device).requires_grad_()
    (x.to(other_device) * x.cpu().to(other_device)).sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (caulk_device, [0, 2, 4])


def test_a_module_keeps_its_parameters_when_it_moves(caulk_device):
    model = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3))
    weight = model[1].weight = model[0].weight
    assert model.to("caulk")[0].weight is model[1].weight is weight
    assert weight.device == caulk_device
    assert model.cpu()[1].weight.is_cpu


def test_what_is_refused(caulk_device, other_device):
    x = counting(3).to("caulk")
    for elsewhere in ("cpu", other_device):
        with pytest.raises(RuntimeError, match="same device"):
            x + x.to(elsewhere)
    with pytest.raises(RuntimeError, match="there is no caulk:99"):
        x.to("caulk:99")
    with pytest.raises(NotImplementedError, match="float8"):
        torch.zeros(1, dtype=torch.float8_e5m2).to("caulk")
    with pytest.raises(NotImplementedError, match="has no sparse"):
        torch.zeros(1).to_sparse().to("caulk")
    with pytest.raises(NotImplementedError, match="_to_sparse"):
        x.to_sparse()
    with pytest.raises(ValueError, match="at most 2,147,483,647 elements"):
        torch.empty(2**40, device="caulk")
    with pytest.raises(TypeError, match=r"Tensor\.cpu"):
        x.numpy()


@pytest.mark.parametrize(
    "host",
    [
        counting(2, 3).T / 7,
        counting(50, 50),
        extremes(torch.bfloat16),
        extremes(torch.int64),
        extremes(torch.bool),
        torch.tensor(2.5, dtype=torch.float64),
        torch.nn.Parameter(counting(2)),
    ],
)
def test_printing(host, caulk_device):
    def squeezed(text):
        return re.sub(r"\s", "", text)

    x = torch.nn.Parameter(host.to("caulk")) if host.requires_grad else host.to("caulk")
    before, place, after = squeezed(repr(x)).partition(f",device='{caulk_device}'")
    assert place
    assert before + after == squeezed(repr(host))
