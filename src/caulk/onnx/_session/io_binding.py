"""onnxruntime's I/O binding: inputs and outputs that are named before a run, and may stay on the device."""

import ctypes
from math import prod
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray

from caulk._errors import InputError, UnsupportedError
from caulk._runtime.array.array import Array
from caulk._runtime.array.device import Device
from caulk.onnx._values import describe, element_dtype


class _Session(Protocol):
    device: Device

    def run_on_device(self, output_names: list[str], input_feed: dict[str, Any]) -> list[Any]: ...


class BoundValue:
    """An output, with the methods of onnxruntime's `OrtValue`. `array` is Caulk's, or the caller's."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self.array)

    def shape(self) -> list[int]:
        return list(self.array.shape)

    def element_type(self) -> int:
        return int(onnx.helper.np_dtype_to_tensor_dtype(self.array.dtype))

    def data_type(self) -> str:
        return f"tensor({onnx.TensorProto.DataType.Name(self.element_type()).lower()})"

    def device_name(self) -> str:
        return self.array.device.backend if isinstance(self.array, Array) else "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True


def as_feed(value: Any) -> Any:
    """The array in a `BoundValue` or an `OrtValue`; anything else as it is."""
    if isinstance(value, BoundValue):
        return value.array
    return value.numpy() if hasattr(value, "is_tensor") else value


def _host_memory(device_type: str, element_type: Any, shape: Any, address: int) -> NDArray[Any]:
    if device_type != "cpu":
        raise UnsupportedError(
            f"memory on {device_type!r} cannot be bound by its address",
            hint="Bind ck.from_dlpack(tensor) with bind_ortvalue_input or bind_ortvalue_output.",
        )
    dtype = element_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)
    sizes = tuple(map(int, shape))
    if not prod(sizes):
        return np.empty(sizes, dtype)
    if not address:
        raise InputError("a null address cannot be bound")
    memory = (ctypes.c_char * (prod(sizes) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(sizes)


class IOBinding:
    """For `InferenceSession.run_with_iobinding`. Bound memory is read and written at each run."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._destinations: dict[str, Any] = {}  # None where the run provides the memory
        self._owners: dict[str, Any] = {}  # of destinations that are only addresses
        self._results: list[BoundValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """It may also be a Caulk array."""
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        self._inputs[name] = _host_memory(device_type, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, the output stays on the session's device until it is read."""
        if buffer_ptr is not None and (element_type is None or shape is None):
            raise InputError("an output that is bound to an address needs its element_type and shape")
        is_given = buffer_ptr is not None
        self._destinations[name] = (
            _host_memory(device_type, element_type, shape, buffer_ptr or 0) if is_given else None
        )

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """It may also be a Caulk array."""
        if isinstance(ortvalue, BoundValue | Array):
            self._destinations[name] = as_feed(ortvalue)
        else:
            self._owners[name], place = ortvalue, ortvalue.device_name().lower()
            self._destinations[name] = _host_memory(
                place, ortvalue.element_type(), ortvalue.shape(), ortvalue.data_ptr()
            )

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._owners.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Inputs are read when a run starts, so there is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        self._session.device.synchronize()

    def get_outputs(self) -> list[BoundValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(each.array) for each in self._results]

    def _run(self) -> None:
        if not self._destinations:
            raise InputError("no output is bound")
        results = self._session.run_on_device(list(self._destinations), self._inputs)
        pairs = list(zip(self._destinations.items(), results, strict=True))
        for (name, destination), result in pairs:
            if not isinstance(result, Array):
                raise UnsupportedError(f"the output {name!r} is not a tensor, so it cannot be bound")
            if destination is not None and describe(destination) != describe(result):
                raise InputError(
                    f"the output {name!r} is {describe(result)}, but is bound to {describe(destination)}"
                )
        for (_, destination), result in pairs:
            if destination is not None:
                destination[...] = result if isinstance(destination, Array) else result.numpy()
        self._results = [BoundValue(result if given is None else given) for (_, given), result in pairs]
