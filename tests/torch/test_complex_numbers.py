"""Complex tensors, and the views that share their memory, beside PyTorch's CPU."""

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("caulk_device")


def rotary(x, z):
    pairs = torch.view_as_complex(x.reshape(4, 4, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(z.real), z.imag)).flatten(1)


def spectrogram(x, z):
    window = torch.hann_window(8, device=x.device)
    return torch.stft(x.reshape(2, 16), 8, 2, window=window, return_complex=True)


def spectral_layer(x, z):
    modes = torch.zeros(4, 5, dtype=z.dtype, device=z.device)
    modes[:, :4] = torch.fft.rfft2(x)[:, :4] @ z.mH
    return torch.fft.irfft2(modes)


def parts_of_an_input(x, z):
    return z[1:].imag * z[1:].conj().imag * x[1:, :4] + z[1:].conj() * 2j


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("function", [rotary, spectrogram, spectral_layer, parts_of_an_input])
def test_values_and_gradients(function, compiles):
    given, found = (torch.randn(5, 8), torch.randn(5, 4, dtype=torch.complex64)), []
    fast = torch.compile(function, backend="caulk", fullgraph=True) if compiles else function
    for place, run in (("caulk", fast), ("cpu", function)):
        inputs = [each.to(place)[1:].requires_grad_() for each in given]
        result = run(*inputs)
        found.append((result, torch.autograd.grad(result.abs().sum(), inputs, materialize_grads=True)))
    assert_close(*found, check_device=False, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("compiles", [False, True])
def test_writes_through_parts_pairs_and_conjugates(compiles):
    def change(x, z):
        z.real.mul_(2)
        z.conj().imag[1:].add_(1)
        z.conj().addmm_(z.mH * 1, z * 1)
        torch.view_as_complex(x)[1].mul_(z[0].conj())

    torch.compiler.reset()
    theirs = torch.randn(3, 4, 2), torch.randn(4, 4, dtype=torch.complex64)
    ours = [each.to("caulk") for each in theirs]
    (torch.compile(change, backend="caulk") if compiles else change)(*ours)
    change(*theirs)
    assert_close(ours, theirs, check_device=False, atol=1e-4, rtol=1e-5)


def test_a_conjugate_view_keeps_its_meaning_everywhere():
    from caulk.torch import as_array

    theirs = torch.randn(2, 2, dtype=torch.complex128).conj()
    ours = theirs.conj().to("caulk").conj()
    assert ours.is_conj() and ours[0, 1].item() == theirs[0, 1].item()
    doubled = torch.compile(lambda z: z + z, backend="caulk")
    for each in (ours.cpu(), ours.clone(), theirs.to("caulk"), doubled(ours) / 2, doubled(theirs) / 2):
        assert_close(each.cpu(), theirs)
    with pytest.raises(ValueError, match="clone"):
        as_array(ours)


def test_the_parts_of_a_normal_draw_are_independent_and_share_its_variance():
    parts = torch.view_as_real(torch.randn(20_000, dtype=torch.complex64, device="caulk")).cpu()
    assert_close(parts.T @ parts / len(parts), torch.eye(2) / 2, atol=0.025, rtol=0)


def test_an_operator_that_needs_real_numbers_refuses_others():
    with pytest.raises(NotImplementedError, match="for complex numbers"):
        torch.ones(2, dtype=torch.complex64, device="caulk").logcumsumexp(0)
