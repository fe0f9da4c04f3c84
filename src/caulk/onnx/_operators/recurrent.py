"""Recurrent layers: one product for every step's input, then one or two a step for the state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from caulk._graph.builder import Tensor, ops
from caulk.onnx._operators.activations import FORMULAS
from caulk.onnx._operators.products import multiply
from caulk.onnx._operators.registry import Call, chosen, operator
from caulk.onnx._operators.sequences import stack
from caulk.onnx._operators.shapes import transpose
from caulk.onnx._values import Value

Activation = Callable[[Tensor], Tensor]
# Each takes x and then its parameters, whose defaults follow it.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: ops.apply("maximum", x, 0), ()),
    "tanh": (lambda x: ops.apply("tanh", x), ()),
    "sigmoid": (lambda x: ops.apply("sigmoid", x), ()),
    "affine": (lambda x, a, b: x * a + b, (1.0, 0.0)),
    "leakyrelu": (FORMULAS["LeakyRelu"], (0.01,)),
    "thresholdedrelu": (FORMULAS["ThresholdedRelu"], (1.0,)),
    "scaledtanh": (lambda x, a, b: ops.apply("tanh", x * b) * a, (1.0, 1.0)),
    "hardsigmoid": (FORMULAS["HardSigmoid"], (0.2, 0.5)),
    "elu": (FORMULAS["Elu"], (1.0,)),
    "softsign": (FORMULAS["Softsign"], ()),
    "softplus": (FORMULAS["Softplus"], ()),
}


def _activations(call: Call, defaults: list[str]) -> Iterator[Activation]:
    given = call.node.attributes
    supplies = iter(given.get("activation_alpha", ())), iter(given.get("activation_beta", ()))
    for name in given.get("activations", defaults):
        function, usual = chosen(name.lower(), **_ACTIVATIONS)
        parameters = [next(supply, default) for supply, default in zip(supplies, usual, strict=False)]
        yield lambda x, function=function, parameters=parameters: function(x, *parameters)  # type: ignore[misc]


@dataclass
class _Cell:
    """One direction of a layer. A step makes the next state from the input's share of the gates."""

    call: Call
    recurrence: Tensor  # (hidden, gates × hidden)
    bias: Tensor  # of the recurrence
    peepholes: Tensor | None
    activations: list[Activation]

    def _activate(self, which: int, x: Tensor) -> Tensor:
        if limit := self.call.node.attributes.get("clip"):
            x = ops.clip(x, -limit, limit)
        return self.activations[which](x)

    def _recur(self, hidden: Tensor, gates: slice = slice(None)) -> Tensor:
        return multiply(self.call, hidden, self.recurrence[:, gates]) + self.bias[gates]

    def _gates(self, x: Tensor) -> list[Tensor]:
        size = self.recurrence.shape[0]
        return [x[..., start : start + size] for start in range(0, x.shape[-1], size)]

    def rnn(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self._activate(0, self._recur(hidden) + x)]

    def gru(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        split, is_linear = 2 * hidden.shape[-1], self.call.node.attributes.get("linear_before_reset")
        own, recurred = self._gates(x), self._gates(self._recur(hidden, slice(None if is_linear else split)))
        update, reset = (self._activate(0, own[gate] + recurred[gate]) for gate in range(2))
        remembered = reset * recurred[2] if is_linear else self._recur(reset * hidden, slice(split, None))
        return [(1 - update) * self._activate(1, own[2] + remembered) + update * hidden]

    def lstm(self, x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        gates = self._gates(self._recur(hidden) + x)  # input, output, forget, cell

        def gate(at: int, seen: Tensor) -> Tensor:
            peek = self.peepholes
            return self._activate(0, gates[at] if peek is None else gates[at] + self._gates(peek)[at] * seen)

        admitted = gate(0, cell)
        kept = 1 - admitted if self.call.node.attributes.get("input_forget") else gate(2, cell)
        cell = kept * cell + admitted * self._activate(1, gates[3])
        return [gate(1, cell) * self.activations[2](cell), cell]


_KINDS: dict[str, tuple[Callable[..., list[Tensor]], list[str]]] = {
    "RNN": (_Cell.rnn, ["tanh"]),
    "GRU": (_Cell.gru, ["sigmoid", "tanh"]),
    "LSTM": (_Cell.lstm, ["sigmoid", "tanh", "tanh"]),
}


@operator(*_KINDS)
def recurrent(
    call: Call,
    x: Tensor,
    weights: Value,
    recurrences: Value,
    biases: Tensor | None,
    lengths: Tensor | None,
    first_hidden: Tensor | None,
    first_cell: Tensor | None,
    peepholes: Tensor | None,
    *,
    direction: str = "forward",
    layout: int = 0,
) -> tuple[Tensor, ...]:
    kind = "LSTM" if "LSTM" in call.node.op else call.node.op
    step, defaults = _KINDS[kind]
    orders = chosen(direction, forward=[1], reverse=[-1], bidirectional=[1, -1])
    activations = list(_activations(call, defaults * len(orders)))
    weights, recurrences = (
        call.tensor(transpose(call, each, perm=(0, 2, 1))) for each in (weights, recurrences)
    )
    x, (_, size, width) = ops.moveaxis(x, layout, 0), recurrences.shape
    zeros = ops.full((len(orders), x.shape[1], size), 0, ops.widened(x).dtype)
    given = (first_hidden, first_cell)[: 2 if kind == "LSTM" else 1]
    firsts = [zeros if each is None else ops.widened(ops.moveaxis(each, layout, 0)) for each in given]
    biases = ops.full((len(orders), 2 * width), 0, x.dtype) if biases is None else biases
    results = []
    for at, order in enumerate(orders):
        own = activations[at * len(defaults) :]
        cell = _Cell(
            call, recurrences[at], biases[at, width:], None if peepholes is None else peepholes[at], own
        )
        shares = multiply(call, x, weights[at]) + biases[at, :width]
        results.append(_unrolled(cell, step, shares, [each[at] for each in firsts], lengths, order))
    outputs, *lasts = (stack(call, list(each), -3) for each in zip(*results, strict=True))
    if layout:
        outputs, lasts = ops.moveaxis(outputs, 2, 0), [ops.moveaxis(each, 1, 0) for each in lasts]
    return tuple(ops.astype(each, x.dtype) for each in (outputs, *lasts))


def _unrolled(
    cell: _Cell,
    step: Callable[..., list[Tensor]],
    shares: Tensor,
    state: list[Tensor],
    lengths: Tensor | None,
    order: int,
) -> list[Tensor]:
    """Every step's output, and then the last state. Past its length a sequence gives zeros."""
    outputs = []
    for time in range(shares.shape[0])[::order]:
        following = step(cell, shares[time], *state)
        if lengths is None:
            state, output = following, following[0]
        else:
            is_on = ops.broadcast_to(lengths[:, None], state[0].shape) > time
            state = [ops.where(is_on, new, old) for new, old in zip(following, state, strict=True)]
            output = ops.where(is_on, state[0], 0)
        outputs.append(output)
    return [stack(cell.call, outputs[::order], 0) if outputs else state[0][None][:0], *state]
