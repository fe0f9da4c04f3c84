"""Gives PyTorch the device's kernels."""

import os
from collections.abc import Callable
from typing import Any

import torch

import caulk._torch.operators  # noqa: F401
from caulk._runtime.array import importing
from caulk._torch import (
    accelerator,
    autocast,
    device_module,
    devices,
    eager,
    generators,
    primitives,
    private,
    rules,
    storage,
    vision,
)
from caulk._torch.fallback import refuse_or_fall_back, refuse_other_kinds
from caulk._torch.operators.attention import attend
from caulk._torch.private import NAME, Operator, aten

_libraries: list[Any] = []  # a kernel lasts as long as its library
_BENEATH_A_LAUNCH = (
    "_codegen _graph _ir _kernels _lang _lower _runtime _spirv _system _target _torch onnx ops"
)
_CAN_REPLACE = aten._has_compatible_shallow_copy_type.default


def register() -> None:
    private.register_device(device_module)
    private.supply_storages(lambda device, size: storage.empty_storage(devices.caulk_device(device), size))
    accelerator.register()
    importing.owners[torch.Tensor] = storage.own_array
    # transformers would look for native kernels in `model.train()`, and refuse a device that has none.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    library, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([library, everything])
    everything.fallback(lambda op, *args, **kwargs: refuse_or_fall_back(op, args, kwargs), "PrivateUse1")
    for kind in ("Sparse", "SparseCsr", "Quantized", "NestedTensor"):
        everything.fallback(refuse_other_kinds, f"{kind}PrivateUse1")
    for op in private.operators_in("aten"):
        if kernel := _kernel_for(op):
            library.impl(op, kernel, "PrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for op, kernel in autocast.kernels():
        library.impl(op, kernel, "AutocastPrivateUse1")
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl(aten.scaled_dot_product_attention.default, attend, key)
    for op in (aten.to.device, aten.to.dtype_layout):
        for key in ("CPU", "CUDA", "PrivateUse1"):
            library.impl(op, _with_current_device(op), key)
            library.impl(op, _with_current_device(op), f"Autograd{key}")
    library.impl(_CAN_REPLACE, primitives.KERNELS[_CAN_REPLACE], "AutogradPrivateUse1")
    library.impl(aten._pin_memory.default, _unpinned, "CPU")
    _libraries.append(detection := torch.library.Library("torchvision", "IMPL"))
    for name, kernel in vision.KERNELS.items():
        private.refuse_to_compile(kernel)
        detection.impl(name, kernel, "PrivateUse1")
    if torch.distributed.is_available():
        from caulk._torch import distributed

        _libraries.append(collectives := torch.library.Library("c10d", "IMPL"))
        distributed.register(collectives)
    private.replace_generator(generators.Generator)
    private.refuse_to_compile_packages(*(f"caulk.{name}" for name in _BENEATH_A_LAUNCH.split()))


def _kernel_for(op: Operator) -> Callable[..., Any] | None:
    if op in primitives.KERNELS:
        return primitives.KERNELS[op]
    if private.expansion(op) and op not in rules.LOWERINGS:
        return None
    if rules.is_view(op) or op is aten.is_set_to.default:
        return private.borrowed(op) if private.has_kernel(op, "CPU") else None
    return eager.kernel_for(op) if rules.has_rule(op) and not rules.is_uninitialised(op) else None


def _with_current_device(op: Operator) -> Callable[..., Any]:
    """PyTorch's own `to` takes a device with no index for the first, if that device is written in Python."""
    theirs = private.expansion(op)
    assert theirs is not None
    bare = torch.device(NAME)

    def to(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") == bare:
            kwargs["device"] = devices.torch_device(devices.current())
        elif args[1:2] == (bare,):
            args = args[0], devices.torch_device(devices.current()), *args[2:]
        return theirs(*args, **kwargs)

    private.refuse_to_compile(to)
    return to


def _unpinned(x: torch.Tensor, device: Any = None) -> torch.Tensor:
    """PyTorch would ask this device for pinned memory. Caulk's drivers stage their own transfers."""
    return x.clone()


private.refuse_to_compile(_unpinned)
