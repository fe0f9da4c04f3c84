"""Vision networks exported from timm, beside PyTorch on the same GPU, or else beside onnxruntime."""

import tempfile
import warnings
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from caulk._bench.measuring import Measurement, after_rest, check, device_clock, host_clock, race
from caulk._bench.peers import Torch, torch_on
from caulk._errors import UnsupportedError
from caulk._runtime.array.device import Device
from caulk.onnx import InferenceSession
from caulk.onnx._session.reference import reference_session

# timm's name, and the precisions to measure.
NETWORKS = {
    "ResNet-50": ("resnet50", ("float32", "float16")),
    "MobileNetV3": ("mobilenetv3_large_100", ("float32", "float16")),
    "ViT-B": ("vit_base_patch16_224", ("float16",)),
}
_TOLERANCES = {"float32": 1e-4, "float16": 2e-2}


def measure(device: Device) -> Iterator[Measurement]:
    peer, batch = torch_on(device), 32 if device.target.schedule == "large" else 1
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    for title, (name, precisions) in NETWORKS.items():
        with tempfile.TemporaryDirectory() as folder:
            network = export(name, path := Path(folder, "network.onnx"))
            if peer is None:
                yield _beside_onnxruntime(f"{title}, batch {batch}, float32", device, path, images)
                continue
            for precision in precisions:
                session = InferenceSession(
                    path, device=device, precision=None if precision == "float32" else precision
                )
                yield _beside_pytorch(f"{title}, batch {batch}, {precision}", session, peer, network, images)


def export(name: str, path: Path) -> Any:
    """With random weights. timm starts some batch norms at zero, which would leave little to compute."""
    try:
        import timm
        import torch
    except ImportError:
        raise UnsupportedError("the networks come from timm, which is not installed") from None
    torch.manual_seed(0)
    network = timm.create_model(name).requires_grad_(False)
    norms = [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.uniform_(0.3, 0.6)
        norm.bias.normal_(0, 0.3)
        norm.momentum = None
    if norms:
        network.train()(torch.randn(4, 3, 224, 224))  # which sets their statistics
    with warnings.catch_warnings(action="ignore"):
        free = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
        torch.onnx.export(network.eval(), (torch.randn(2, 3, 224, 224),), path, dynamo=False, **free)
    return network


def _beside_onnxruntime(name: str, device: Device, path: Path, images: Any) -> Measurement:
    sessions = InferenceSession(path, device=device), reference_session(path)
    ours, theirs = (partial(each.run, None, {"images": images}) for each in sessions)
    check(name, ours()[0], theirs()[0], _TOLERANCES["float32"])
    peers = {"onnxruntime on the CPU": after_rest(host_clock(theirs))}
    return race(name, after_rest(host_clock(ours)), peers, len(images), "images/s")


def _beside_pytorch(
    name: str, session: InferenceSession, peer: Torch, network: Any, images: Any
) -> Measurement:
    """Each side's images are on the GPU already: PyTorch's in the type and the layout that it computes in."""
    torch, precision = peer.torch, name.rpartition(" ")[2]
    ours = partial(session.run_on_device, None, {"images": session.device.array(images)})
    twin, x = deepcopy(network).to(peer.device), peer.tensor(images)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False), torch.no_grad():
        check(name, ours()[0].numpy(), twin(x).cpu().numpy(), _TOLERANCES[precision])
        if precision == "float16":
            twin, x = (each.to(torch.float16, memory_format=torch.channels_last) for each in (twin, x))
        peers = {"PyTorch with CUDA graphs": peer.clock(partial(twin, x))}
        return race(name, device_clock(session.device, ours), peers, len(images), "images/s")
