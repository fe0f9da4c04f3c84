"""Runs a compiled graph's program on tensors of any device, which are shared if possible, or else copied."""

from collections.abc import Sequence
from typing import Any

import torch

from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk._runtime.array.importing import from_dlpack
from caulk._runtime.layout import Layout
from caulk._torch import devices, transfers
from caulk._torch.dtypes import TORCH_DTYPES
from caulk._torch.layouts import changes_signs
from caulk._torch.private import NAME
from caulk._torch.programs import Output, Program
from caulk._torch.storage import form_of, new_storage, shared_array


def home_for(values: Sequence[Any]) -> Device:
    places = {each.device.type: each.device for each in reversed(values) if isinstance(each, torch.Tensor)}
    if NAME in places:
        return devices.caulk_device(places[NAME])
    if "cuda" in places and not torch.version.hip:
        return from_dlpack(torch.empty(1, device=places["cuda"])).device
    return devices.current()


def _is_shared(place: torch.device, device: Device) -> bool:
    return place.type == "cuda" and device.backend == "cuda" and not torch.version.hip


def fetched(tensor: torch.Tensor, device: Device) -> Array:
    if _is_shared(tensor.device, device):
        return from_dlpack(transfers.resolved(tensor.detach()), device=device)
    if (own := shared_array(tensor := transfers.resolved(tensor))) is not None and own.device is device:
        return own
    return transfers.uploaded(tensor, device)


def _delivered(array: Array, place: torch.device) -> torch.Tensor:
    if _is_shared(place, array.device):
        return torch.from_dlpack(array).to(place)
    return transfers.downloaded(array).to(place)


def _is_as_seen(tensor: torch.Tensor, array: Array, place: torch.device) -> bool:
    return bool(tensor.device == place and tensor.stride() == array._strides and not changes_signs(tensor))


def _advanced(output: Output, size: int) -> Layout:
    """By so many bytes, since a view need not have its input's dtype."""
    return output.layout._replace(offset=output.layout.offset + size // output.dtype.itemsize)


class Runner:
    """`results` are outputs and plain values. `places` has the device that PyTorch expects each on."""

    def __init__(self, program: Program, results: list[Any], places: list[Any]) -> None:
        self._program, self._results, self._places = program, results, places
        self._here = {each for each in places if each and each.type == NAME}
        self._here = {each for each in self._here if devices.caulk_device(each) is program.device}

    def __call__(self, tensors: list[torch.Tensor], arrays: list[Array]) -> list[Any]:
        device, made = self._program.device, self._program.run(arrays, ())
        for at in self._program.written:
            if (own := shared_array(tensors[at])) is None or own.device is not device:
                tensors[at].detach().copy_(_delivered(arrays[at], tensors[at].device))
        storages: dict[Any, Any] = {}

        def tensor_for(output: Output, place: torch.device) -> torch.Tensor:
            position, is_input, dtype, layout = output
            if not is_input:
                if (storage := storages.get((position, place))) is None:
                    storage = storages[position, place] = self._storage(made[position], place)
            elif _is_as_seen(given := tensors[position], arrays[position], place):
                storage = given.untyped_storage()
                layout = _advanced(output, given.storage_offset() * given.element_size())
            else:
                layout = _advanced(output, arrays[position]._offset * given.element_size())
                return _delivered(Array(device, arrays[position]._allocation, dtype, layout), place).clone()
            if place in self._here:
                return form_of(device, dtype, layout).on(storage)
            blank = torch.empty(0, dtype=TORCH_DTYPES[dtype], device=place)
            return blank.set_(storage, layout.offset, layout.shape, layout.strides)

        pairs = zip(self._results, self._places, strict=True)
        return [tensor_for(each, place) if type(each) is Output else each for each, place in pairs]

    def _storage(self, array: Array, place: torch.device) -> Any:
        if place in self._here:
            return new_storage(array.device, array._allocation, array.nbytes)
        return _delivered(array, place).untyped_storage()
