"""Notices when a driver has ended a loop early.

Such a driver counts the iterations of all of a kernel's loops together. Once the count is spent, every loop
stops after one trip, so a short loop on the way out of the kernel shows whether any was cut.
"""

from numpy import uint32

from caulk._ir.nodes import Block, Instruction, blocks_of
from caulk._ir.opcodes import ends_in_jump
from caulk._lang.builtins.faults import fault
from caulk._lang.builtins.position import global_size
from caulk._lang.context import Context
from caulk._lang.source import func

_MESSAGE = (
    "this driver stops loops after 65,535 iterations in all, so the kernel's results are wrong; "
    "use a newer Mesa, or another device"
)


@func
def _probe() -> None:
    bits, trips = uint32(global_size(0)) & 0x80000000 | 3, 0  # 3, which the driver cannot know
    while bits != 0:
        bits, trips = bits & bits - 1, trips + 1
    if trips != 2:
        fault(_MESSAGE)


def guard_long_loops(context: Context) -> None:
    """Probes at every exit of the kernel that has just been built."""
    body = context.builder.block
    if not ends_in_jump(body):
        context.builder.effect("Return")
    _probe_before_returns(context, body)


def _probe_before_returns(context: Context, block: Block) -> None:
    for node in block:
        for inner in () if isinstance(node, Instruction) else blocks_of(node):
            _probe_before_returns(context, inner)
    if block and isinstance(block[-1], Instruction) and block[-1].op in ("Return", "Unreachable"):
        with context.builder.inside([], detached=True) as probe:
            context.call(_probe)
        block[-1:-1] = probe
