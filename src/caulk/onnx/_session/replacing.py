"""`replace_onnxruntime`."""

import sys
from types import ModuleType
from typing import Any

from caulk._errors import UnsupportedError
from caulk._runtime.array.device import Device
from caulk._runtime.array.device import device as open_device
from caulk.onnx._session.io_binding import IOBinding
from caulk.onnx._session.session import InferenceSession


def replace_onnxruntime(device: Device | str | None = None) -> None:
    """Makes `onnxruntime.InferenceSession` Caulk's in this process, so that other libraries run on `device`.

    Modules that have already imported the class by name get Caulk's too. Existing sessions are unchanged.
    """
    try:
        import onnxruntime
        from onnxruntime.capi import onnxruntime_inference_collection as originals
    except ImportError:
        raise UnsupportedError("onnxruntime is not installed, so there is nothing to replace") from None
    default = None if device is None else open_device(device)

    class Session(InferenceSession):
        _default_device = default
        _is_replacement = True

    class Binding(IOBinding):
        def __new__(cls, session: Any) -> Any:
            return (
                super().__new__(cls)
                if isinstance(session, InferenceSession)
                else originals.IOBinding(session)
            )

    for name, replacement in (("InferenceSession", Session), ("IOBinding", Binding)):
        replaced = getattr(onnxruntime, name)
        replacement.__name__ = replacement.__qualname__ = name
        for module in list(sys.modules.values()):
            if (
                isinstance(module, ModuleType)
                and module is not originals
                and vars(module).get(name) is replaced
            ):
                setattr(module, name, replacement)
