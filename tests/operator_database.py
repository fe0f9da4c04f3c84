"""Holds a caulk device to the CPU, on the samples of one entry in PyTorch's `op_db`."""

import traceback
import warnings
from contextlib import suppress
from functools import partial

import torch
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_leaves, tree_map

import caulk.torch  # noqa: F401
from caulk import KernelError

ENTRIES = {entry.full_name: entry for entry in op_db}
# Their elements cannot match: only shapes, dtypes and devices are compared.
UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}
VERDICTS = "not applicable", "agrees", "equivalent", "as accurate", "uninitialised", "random"


def factored(u, values, vh):
    """What a decomposition must give, whichever signs its vectors have. The product is relative."""
    count, largest = values.shape[-1], values.abs().amax(-1, True) if values.numel() else 1
    product = (u[..., :count] * (values / largest).nan_to_num()[..., None, :]) @ vh[..., :count, :]
    return values, product, u.mH @ u, vh @ vh.mH


# Their vectors' signs need not be the CPU's.
WITH_FREE_SIGNS = {
    "linalg.eigh": lambda values, vectors: factored(vectors, values, vectors.mH),
    "linalg.svd": factored,
    "svd": lambda u, values, v: factored(u, values, v.mH),
}


class Wrong(AssertionError):
    pass


class NotApplicable(Exception):
    """The CPU cannot do it either, so there is nothing to compare."""


def moved(given, device):
    """A view keeps its strides, and the rest of its storage."""
    if isinstance(given, str) and given == "cpu":
        return device
    if not torch.is_tensor(given):
        return given
    if given.layout != torch.strided:
        return given.detach().to(device).requires_grad_(given.requires_grad)
    plain = given.detach().conj() if given.is_conj() else given.detach()
    whole = plain.as_strided((given.untyped_storage().nbytes() // given.element_size(),), (1,), 0)
    view = whole.to(device, copy=True).as_strided(given.shape, given.stride(), given.storage_offset())
    view = view.conj() if given.is_conj() else view
    return view.requires_grad_(given.requires_grad)


def arguments(entry, sample, device):
    args, kwargs = tree_map(partial(moved, device=device), ((sample.input, *sample.args), sample.kwargs))
    if entry.name == "tensor_split":  # its sections must stay on the CPU
        return (args[0], *sample.args), kwargs
    if entry.is_factory_function or not any(map(torch.is_tensor, tree_leaves((args, kwargs)))):
        kwargs = kwargs if entry.name == "broadcast_shapes" else kwargs | {"device": device}
    return args, kwargs


def values(entry, sample, args, kwargs):
    return entry(*args, **kwargs)


def gradients(entry, sample, args, kwargs):
    """Of the outputs' sum with fixed random weights."""
    inputs = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.requires_grad]
    outputs = tree_leaves(sample.output_process_fn_grad(entry(*args, **kwargs)))
    if not (outputs := [each for each in outputs if torch.is_tensor(each) and each.requires_grad]):
        raise NotApplicable
    generator = torch.Generator().manual_seed(0)
    draws = [
        torch.randn(each.shape, generator=generator).bfloat16() for each in outputs
    ]  # exact in any dtype
    draws = [
        torch.complex(draw.float(), draw.float().flatten().flip(0).view_as(draw))
        if each.is_complex()
        else draw
        for draw, each in zip(draws, outputs, strict=True)
    ]
    weights = [draw.to(each.device, each.dtype) for draw, each in zip(draws, outputs, strict=True)]
    return torch.autograd.grad(outputs, inputs, weights, allow_unused=True, materialize_grads=True)


def out(entry, sample, args, kwargs):
    """Into tensors that must be resized, and into ones with gaps."""
    if not entry.supports_out:
        raise NotApplicable
    like, found = entry(*args, **kwargs), []
    for make in (lambda x: x.new_empty(0), lambda x: x.new_zeros((*x.shape, 2))[..., 1]):
        found.append(make(like) if torch.is_tensor(like) else tuple(map(make, like)))
        entry(*args, **kwargs, out=found[-1])
    return [like, like] if tree_leaves(like)[0].is_cpu else found  # some of the CPU's kernels ignore gaps


def in_place(entry, sample, args, kwargs):
    if entry.inplace_variant is None or sample.broadcasts_input:
        raise NotApplicable
    entry.inplace_variant(first := args[0].clone(), *args[1:], **kwargs)
    return first


def strided(entry, sample, args, kwargs):
    if "as_strided" in entry.name or entry.name in UNINITIALISED:
        raise NotApplicable
    args, kwargs = tree_map(lambda x: noncontiguous_like(x) if torch.is_tensor(x) else x, (args, kwargs))
    return entry(*args, **kwargs)


def compiled(entry, sample, args, kwargs):
    from caulk._torch.compiler import compile_graph

    if all(each.is_cpu for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)):
        return entry(*args, **kwargs)
    torch.compiler.reset()
    operator = entry.op
    return torch.compile(lambda: operator(*args, **kwargs), backend=compile_graph)()


def errors(entry, sample, args, kwargs):
    """Whether bad arguments are refused, at once or at the next wait."""
    try:
        entry(*args, **kwargs)
        torch.caulk.synchronize()
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, KernelError):
        return True
    return False


CHECKS = {
    "values": values,
    "gradients": gradients,
    "out": out,
    "in-place": in_place,
    "strided": strided,
    "compiled": compiled,
    "edges": values,  # on more samples, with infinities, NaNs and extreme sizes
    "errors": errors,
}


def tolerances(entry, dtype):
    """`assert_close`'s own, or the widest that the entry asks for in any of PyTorch's tests of this dtype."""
    rtol, atol = torch.testing._comparison.default_tolerances(dtype)
    for each in entry.decorators:
        if (dtypes := getattr(each, "dtypes", None)) and dtype not in dtypes:
            continue
        for decorator in getattr(each, "decorators", [each]):
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
            elif isinstance(decorator, precisionOverride):
                atol = max(atol, decorator.d.get(dtype, 0))
    return {"rtol": rtol, "atol": atol}


def compare(entry, found, expected, *, elements, may_be_on_cpu=False):
    found, expected = tree_leaves(found), tree_leaves(expected)
    if len(found) != len(expected):
        raise Wrong(f"{len(found)} results, for {len(expected)}")
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if torch.is_tensor(ours) and torch.is_tensor(theirs):
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                raise Wrong(
                    f"result {at} is {ours.dtype}{[*ours.shape]}, not {theirs.dtype}{[*theirs.shape]}"
                )
            if ours.is_cpu and entry.name != "to" and not may_be_on_cpu:
                raise Wrong(f"result {at} is on the CPU")
            ours = ours.cpu()
        if elements and (ours is not None or theirs is not None):
            limits = tolerances(entry, theirs.dtype) if torch.is_tensor(theirs) else {}
            try:
                torch.testing.assert_close(ours, theirs, equal_nan=True, **limits)
            except AssertionError as difference:
                raise Wrong(f"result {at}: " + " ".join(str(difference).split())) from None


def samples_of(entry, check, dtype, most):
    has_gradients = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    if dtype not in entry.supported_dtypes("cpu") or (check == "gradients" and not has_gradients):
        return []
    torch.manual_seed(0)
    if check == "errors":
        found = [each.sample_input for each in entry.error_inputs("cpu")] if entry.error_inputs_func else []
    elif check == "edges":
        found = entry.reference_inputs("cpu", dtype) if entry.reference_inputs_func else []
    else:
        found = entry.sample_inputs("cpu", dtype, requires_grad=check == "gradients")
    samples = list(enumerate(found))
    return samples if most is None else samples[:: -max(len(samples) // most, 1)][:most]


def describe(at, sample):
    def brief(x):
        return f"{str(x.dtype)[6:]}{[*x.shape]}" if torch.is_tensor(x) else x

    return f"sample {at} {tree_map(brief, (sample.input, *sample.args, sample.kwargs))}"


def is_random(run):
    """Whether the CPU's results change with the seed. Some entries fix that, through `set_rng_seed`."""
    found = []
    for shift in range(4):
        seed = torch.manual_seed
        torch.manual_seed = lambda given, seed=seed, shift=shift: seed(given + shift)
        try:
            torch.manual_seed(0)
            found.append(run())
        finally:
            torch.manual_seed = seed
    with suppress(AssertionError):
        torch.testing.assert_close(found[1:], found[:-1], rtol=0, atol=0, equal_nan=True)
        return False
    return True


def is_as_accurate(found, expected, exact):
    """Whether each result's worst error, against float64, is at most four times the CPU's own."""
    for ours, theirs, truth in zip(*map(tree_leaves, (found, expected, exact)), strict=True):
        ours, theirs, truth = (torch.as_tensor(each).cpu() for each in (ours, theirs, truth))
        is_exact = (ours == theirs) | (ours.isnan() & theirs.isnan())
        if is_exact.all():
            continue
        if not (truth.is_floating_point() or truth.is_complex()):
            return False
        error = (ours - truth).abs().where(~is_exact, 0).max()
        allowed = 4 * (theirs - truth).abs() + torch.finfo(ours.dtype).eps * truth.abs()
        if not error <= allowed.nan_to_num(0, 0).max():
            return False
    return True


def in_float64(given):
    if torch.is_tensor(given) and (given.is_floating_point() or given.is_complex()):
        return (
            given.detach()
            .to(torch.promote_types(given.dtype, torch.float64))
            .requires_grad_(given.requires_grad)
        )
    return given


def judge(entry, run, sample):
    def on(device, convert=lambda given: given):
        return run(entry, sample, *tree_map(convert, arguments(entry, sample, device)))

    try:
        expected = on("cpu")
    except Exception:
        return "not applicable"
    if expected is NotImplemented:
        return "not applicable"
    compare(entry, found := on("caulk"), expected, elements=False)
    if entry.name in UNINITIALISED:
        return "uninitialised"
    try:
        compare(entry, found, expected, elements=True)
    except Wrong:
        if is_random(partial(on, "cpu")):
            return "random"
        if (unique := WITH_FREE_SIGNS.get(entry.full_name)) and run is not gradients:
            found, expected = (
                [unique(*(x.cpu() for x in each)) for each in (results if run is out else [results])]
                for results in (found, expected)
            )
            compare(entry, found, expected, elements=True, may_be_on_cpu=True)
            return "equivalent"
        if is_as_accurate(found, expected, on("cpu", in_float64)):
            return "as accurate"
        raise
    return "agrees"


def verify(name, check="values", dtype="float32", most=None):
    """Gives the last of the `VERDICTS` that any sample has. Raises if one has none."""
    entry, verdicts = ENTRIES[name], {VERDICTS[0]}
    for at, sample in samples_of(entry, check, getattr(torch, dtype), most):
        try:
            verdicts.add(judge(entry, CHECKS[check], sample))
        except Exception as error:
            error.add_note(describe(at, sample))
            raise
    return max(verdicts, key=VERDICTS.index)


def outcome(name, check, dtype, most):
    """What `verify` gives, or "refused", "wrong" or "error"; and why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return verify(name, check, dtype, most), ""
    except Exception as error:
        kind = "wrong" if isinstance(error, Wrong) else "error"
        frames = [each for each in traceback.extract_tb(error.__traceback__) if "/caulk/" in each.filename]
        places = [f"{each.filename.rpartition('/')[2]}:{each.lineno}" for each in frames[-3:]]
        with suppress(Exception):
            torch.caulk.synchronize()  # so that a kernel's fault does not reach the next entry
        detail = [f"{type(error).__name__}: {str(error)[:300]}", *getattr(error, "__notes__", []), *places]
        return "refused" if isinstance(error, NotImplementedError) else kind, " | ".join(detail)
