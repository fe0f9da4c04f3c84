"""MiniLM on one text of 128 tokens, from NumPy inputs to a NumPy output on both sides."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from caulk._bench.measuring import Measurement, check, compare, host_clock
from caulk._bench.peers import Torch, torch_on
from caulk._errors import UnsupportedError
from caulk._runtime.device import Device

_SHAPE = (1, 128)
_CONFIG = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}


def measure(device: Device, model: str) -> Iterator[Measurement]:
    try:
        from caulk.onnx import InferenceSession, _reference, _sources
    except ImportError as error:
        raise UnsupportedError(str(error)) from None
    path = _sources.ModelSource(model).model_path()
    session, reference = InferenceSession(path, device=device), _reference.reference_session(path)
    feeds = {
        "input_ids": np.random.default_rng(0).integers(1000, 30000, _SHAPE),
        "attention_mask": np.ones(_SHAPE, np.int64),
        "token_type_ids": np.zeros(_SHAPE, np.int64),
    }
    name = "MiniLM {}×{}".format(*_SHAPE)
    check(name, session.run(None, feeds)[0], reference.run(None, feeds)[0], 1e-5)
    eager = _eager(torch_on(device), feeds)
    peer = eager or (lambda: reference.run(None, feeds))
    seconds, peer_seconds = compare(host_clock(lambda: session.run(None, feeds)), host_clock(peer))
    yield Measurement(
        name, seconds, peer="PyTorch eager" if eager else "onnxruntime on the CPU", peer_seconds=peer_seconds
    )


def _eager(peer: Torch | None, feeds: dict[str, Any]) -> Callable[[], Any] | None:
    """The same architecture with random weights, which take the same time."""
    if peer is None:
        return None
    try:
        from transformers import BertConfig, BertModel
    except ImportError:
        return None
    network = BertModel(BertConfig(**_CONFIG), add_pooling_layer=False).eval().to(peer.device)

    def run() -> Any:
        with peer.torch.inference_mode():
            return network(**{name: peer.tensor(value) for name, value in feeds.items()})[0].cpu().numpy()

    return run
