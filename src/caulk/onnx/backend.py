"""ONNX's standard back-end interface: this module can be given to `onnx.backend.test.BackendTest`.

`device` is one of Caulk's, or a spec for one. ONNX's own name "CPU", which says where the inputs and outputs
are, stands for Caulk's default device.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from caulk._errors import CaulkError, InputError
from caulk._runtime.array.device import Device
from caulk._runtime.array.device import device as open_device
from caulk.onnx._reading.model import load_model
from caulk.onnx._session.session import InferenceSession

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _open(device: Device | str) -> Device:
    return open_device(None if device == "CPU" else device)


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order, or one array. Results can be indexed by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self._session.get_inputs()]
            if len(values) > len(names):
                raise InputError(f"the model has {len(names)} input(s), not {len(values)}")
            inputs = dict(zip(names, values, strict=False))
        results = base.namedtupledict("Outputs", [each.name for each in self._session.get_outputs()])
        return results(*self._session.run(None, inputs))


class Backend(base.Backend):
    """The same interface as a class."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: Device | str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads, with no operator or type that Caulk lacks."""
        try:
            load_model(model)
        except CaulkError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: Device | str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a model on a device. The keyword `precision` is the session's."""
        return BackendRep(InferenceSession(model, device=_open(device), precision=kwargs.get("precision")))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
        """Prepares a model, and runs it once."""
        return super().run_model(model, inputs, device, **kwargs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: Device | str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the keyword `opset_version` or else the newest."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        given, wanted = (
            [onnx.ValueInfoProto(name=name) for name in names if name] for names in (feeds, node.output)
        )
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", given, wanted), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether the device can be opened."""
        try:
            _open(device)
        except (CaulkError, ValueError):
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
