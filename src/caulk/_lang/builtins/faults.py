"""Built-ins that tell the host something."""

from typing import Any

from caulk._errors import CompileError
from caulk._ir.opcodes import GROUP_SCOPE, RELAXED
from caulk._lang.builtins.memory import control_barrier
from caulk._lang.context import Builtin, Context
from caulk._lang.reports import listed, report_fault, report_line
from caulk._lang.values import Text


@Builtin
def fault(context: Context, message: str | Text) -> None:
    """Makes the next wait for the device raise `KernelError`. The item carries on."""
    report_fault(context, [(message, "")])


@Builtin
def expect_whole_group(context: Context) -> None:
    """Has the `check` device insist that every item of the group is here. It orders nothing."""
    if context.kernel.target.interpreted:
        control_barrier(context, GROUP_SCOPE, RELAXED)


def print_values(
    context: Context, *values: Any, sep: Any = None, end: Any = None, flush: Any = False
) -> None:
    sep, end = " " if sep is None else sep, "\n" if end is None else end
    if not isinstance(sep, str) or not isinstance(end, str):
        raise CompileError("sep and end must be strings that are known while compiling")
    report_line(context, listed(values, "", end, between=sep))
