"""The same Llama in PyTorch, with a static cache and each step in one CUDA graph."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from caulk._bench.llama import EPSILON, Llama
from caulk._bench.peers import Torch


class Twin:
    """A model in 4 bits is unpacked, so it serves only to check results."""

    def __init__(self, peer: Torch, model: Llama, capacity: int) -> None:
        torch = self._torch = peer.torch
        self._model, self._device = model, peer.device
        self._weights = {name: self._matrix(*map(peer.tensor, parts)) for name, parts in model.weights()}
        for layer in range(model.layers):
            pair = (self._weights.pop(f"{layer}.{name}") for name in ("gate", "up"))
            self._weights[f"{layer}.both"] = torch.cat(list(pair))
        self._cosines, self._sines = (peer.tensor(each).repeat(1, 2) for each in model.rotations())
        self._gain = self._cosines.new_ones(model.width)
        self._cache = self._cosines.new_zeros((model.layers, 2, 1, model.key_heads, capacity, model.depth))
        self._places = torch.arange(capacity, device=peer.device)
        self._token, self._position = (
            torch.zeros(1, dtype=torch.int64, device=peer.device) for _ in range(2)
        )
        self._graph: Any = None

    def _matrix(self, values: Any, scales: Any = None) -> Any:
        if scales is None:
            return values
        codes = self._torch.stack([values & 15, values >> 4], -1).flatten(-2)
        return ((codes.to(scales.dtype) - 8) * scales[..., None]).flatten(-2)

    def _forward(self, tokens: Any, positions: Any) -> Any:
        torch, model, weights = self._torch, self._model, self._weights
        functions, half, rotated = torch.nn.functional, model.depth // 2, model.heads + model.key_heads
        x, is_seen = weights["embedding"][tokens], self._places <= positions[:, None]
        cosines, sines = self._cosines[positions], self._sines[positions]

        def normed(values: Any) -> Any:
            return functions.rms_norm(values, (model.width,), self._gain, EPSILON)

        for layer, (keys, values) in enumerate(self._cache):
            heads = functions.linear(normed(x), weights[f"{layer}.qkv"]).view(1, len(tokens), -1, model.depth)
            heads = heads.transpose(1, 2)
            plain = heads[:, :rotated]
            turned = plain * cosines + torch.cat([-plain[..., half:], plain[..., :half]], -1) * sines
            keys.index_copy_(2, positions, turned[:, model.heads :])
            values.index_copy_(2, positions, heads[:, rotated:])
            # A key head's queries go in as rows, as not every fused kernel takes grouped heads and a mask.
            queries = turned[:, : model.heads].reshape(1, model.key_heads, -1, model.depth)
            mask = is_seen.repeat(model.heads // model.key_heads, 1) if len(tokens) > 1 else is_seen
            attended = functions.scaled_dot_product_attention(queries, keys, values, mask)
            attended = attended.reshape(model.heads, len(tokens), -1).transpose(0, 1).flatten(1)
            x = torch.addmm(x, attended, weights[f"{layer}.out"].T)
            gate, up = functions.linear(normed(x), weights[f"{layer}.both"]).chunk(2, -1)
            x = torch.addmm(x, functions.silu(gate) * up, weights[f"{layer}.down"].T)
        return functions.linear(normed(x), weights["embedding"])

    def logits(self, tokens: Sequence[int]) -> NDArray[Any]:
        """After each of the tokens, which then stay in the cache."""
        logits = self._forward(self._torch.tensor(tokens, device=self._device), self._places[: len(tokens)])
        return logits.float().cpu().numpy()  # type: ignore[no-any-return]

    def _step(self) -> None:
        self._token.copy_(self._forward(self._token, self._position).argmax(-1))
        self._position += 1

    def decode(self, start: int, count: int) -> None:
        """Takes greedy steps from a position, and waits for the last."""
        if self._graph is None:
            self._step()
            self._graph = self._torch.cuda.CUDAGraph()
            with self._torch.cuda.graph(self._graph):
                self._step()
        self._position.fill_(start)
        for _ in range(count):
            self._graph.replay()
        self._token.item()
