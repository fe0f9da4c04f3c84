"""The back end for `torch.compile`. Each of AOTAutograd's graphs becomes a few stages, and usually one."""

from typing import Any

import torch

import caulk._torch.operators  # noqa: F401
from caulk._system.interpreter import compiling
from caulk._torch import private
from caulk._torch.operators.attention import attend
from caulk._torch.private import aten
from caulk._torch.repeats import merge_repeats
from caulk._torch.restriding import depends_on_strides
from caulk._torch.stages import Opaque, Stage, TracedStage

_LOOSE = "caulk_loose_outputs"
# AOTAutograd works a value out again, rather than save it, only where it knows that the operators are cheap.
_SPELT_OUT = [
    getattr(aten, name)
    for name in [
        "_log_softmax",
        "_log_softmax_backward_data",
        "detach",
        "t",
        "transpose",
        "_native_batch_norm_legit_functional",
        "_native_batch_norm_legit_no_training",
        "native_batch_norm_backward",
        "cudnn_batch_norm",
        "cudnn_batch_norm_backward",
        "elu",
        "elu_backward",
        "hardsigmoid",
        "hardsigmoid_backward",
        "hardswish",
        "hardswish_backward",
        "hardtanh",
        "hardtanh_backward",
        "leaky_relu",
        "leaky_relu_backward",
        "sigmoid_backward",
        "silu",
        "silu_backward",
        "tanh_backward",
    ]
]


def _without_values(gradient: Any, x: Any, *rest: Any) -> Any:
    """A likelihood's gradient needs only the shape of the log probabilities, which then need not be saved."""
    if not any(x.stride()):
        return NotImplemented
    return aten.nll_loss_backward(gradient, gradient.new_zeros((), dtype=x.dtype).expand(x.shape), *rest)


@compiling
def compile_graph(graph: Any, example_inputs: Any, *, mode: str | None = None, options: Any = None) -> Any:
    """Every `mode` means the same."""
    if options:
        raise ValueError(f"the caulk back end takes no options, such as {next(iter(options))!r}")
    rules = {**private.decompositions_of(_SPELT_OUT), aten.nll_loss_backward.default: _without_values}
    with private.expanding_attention_as(attend):
        return private.compile_with_autograd(
            graph, example_inputs, rules, _CompiledGraph, _for_inference, _note_saved
        )


def _for_inference(module: Any, example_inputs: Any) -> "_CompiledGraph":
    merge_repeats(module.graph)
    return _CompiledGraph(module, example_inputs)


def _note_saved(forward: Any, backward: Any, returned: int) -> None:
    """What the forward graph only saves for the backward one may keep the layout that it is computed in."""
    if not any(map(depends_on_strides, backward.graph.nodes)):
        outputs = forward.graph.output_node().args[0]
        forward.meta[_LOOSE] = set(outputs[returned:]) - set(outputs[:returned])


class _CompiledGraph:
    def __init__(self, module: Any, example_inputs: Any) -> None:
        self._boxed_call = True  # it takes its arguments as a list
        nodes = list(module.graph.nodes)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._outputs = module.graph.output_node().args[0]
        work = [node for node in nodes if node.op not in ("placeholder", "output")]
        self._stages: list[Stage] = [TracedStage(module, work, module.meta.get(_LOOSE, set()))]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        values, stages, at = dict(zip(self._inputs, arguments, strict=True)), self._stages, 0
        arguments.clear()
        while at < len(stages):
            try:
                values.update(zip(stages[at].outputs, stages[at].run(values), strict=True))
                at += 1
            except Opaque as found:
                self._stages = stages = [*stages[:at], *found.stages, *stages[at + 1 :]]
        return [values[each] if isinstance(each, torch.fx.Node) else each for each in self._outputs]
