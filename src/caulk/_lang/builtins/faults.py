"""How a running kernel reports a fault: it writes a code to a cell that the runtime reads when it waits."""

import zlib

from caulk._lang import arrays
from caulk._lang.context import Builtin, Context


@Builtin
def fault(context: Context, message: str) -> None:
    """Makes the next wait for the device raise `KernelError`. The item carries on."""
    location = context.builder.location
    code = zlib.crc32(repr((message, location)).encode()) or 1
    context.kernel.faults[code] = message, location
    arrays.write(context, context.kernel.fault_cell, 0, code)
