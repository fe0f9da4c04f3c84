"""What happens to an operator that Caulk lacks."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from caulk._system.settings import is_on
from caulk._torch import private
from caulk._torch.private import NAME, Operator

_announced: set[Any] = set()


def refuse_or_fall_back(op: Operator, args: Sequence[Any], kwargs: dict[str, Any], reason: str = "") -> Any:
    announce_or_refuse(op, reason)
    return _on_cpu(op, args, kwargs)


def refuse_other_kinds(op: Operator, *args: Any, **kwargs: Any) -> None:
    raise NotImplementedError(f"{op.name()}: the {NAME} device has no sparse, nested or quantised tensors")


def announce_or_refuse(op: Operator, reason: str) -> None:
    """`reason` may name another operator that this one needs, or say what is missing."""
    cause = "" if reason in ("", op.name()) else f" ({f'it needs {reason}' if '::' in reason else reason})"
    if not is_on("CAULK_TORCH_FALLBACK"):
        raise NotImplementedError(
            f"{op.name()} is not implemented for the {NAME} device{cause}. "
            "Set CAULK_TORCH_FALLBACK=1 to run it on the CPU."
        )
    if op.overloadpacket not in _announced:
        _announced.add(op.overloadpacket)
        warnings.warn(
            f"{op.name()} runs on the CPU, since Caulk lacks it{cause}", RuntimeWarning, stacklevel=2
        )


def _on_cpu(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    homes, originals = [], {}

    def to_cpu(given: Any) -> Any:
        place = given.device if isinstance(given, torch.Tensor) else given
        if not isinstance(place, torch.device) or place.type != NAME:
            return given
        homes.append(place)
        moved = torch.device("cpu") if given is place else given.cpu()
        originals[id(moved)] = given
        return moved

    args, kwargs = private.map_leaves(to_cpu, (args, kwargs))
    results = op(*args, **kwargs)
    named = dict(zip((each.name for each in private.parameters_of(op)), args, strict=False)) | kwargs
    written = [named.get(each.name) for each in private.parameters_of(op) if each.is_written]
    if "running_mean" in named:  # which batch norms change without saying so
        written += named["running_mean"], named["running_var"]
    changed = {id(each): each for each in private.flatten(written)[0] if id(each) in originals}
    for key, each in changed.items():
        (originals[key] if originals[key].shape == each.shape else originals[key].resize_(each.shape)).copy_(
            each
        )

    def back(found: Any) -> Any:
        if id(found) in changed:
            return originals[id(found)]
        return found.to(homes[0]) if isinstance(found, torch.Tensor) else found

    return private.map_leaves(back, results)
