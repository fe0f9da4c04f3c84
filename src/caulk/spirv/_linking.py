"""`link`."""

import itertools
from collections.abc import Iterable

from caulk._errors import InputError
from caulk._lower.foreign.errors import working_on
from caulk._spirv.binary import decode, encode
from caulk._spirv.linker import link_units
from caulk._spirv.units import read_unit
from caulk._spirv.upgrade import upgrade
from caulk.spirv._inputs import Source, label_of, read


def link(modules: Iterable[Source], *, library: bool = False) -> bytes:
    """Links modules of one flavour, Vulkan's or OpenCL's, into one of the newest version among them.

    With `library`, the result keeps its exports and may leave imports unresolved.
    """
    if isinstance(modules, bytes | bytearray | memoryview) or label_of(modules):  # type: ignore[arg-type]
        raise TypeError("link takes a list of modules, not a single one")
    ids, units = itertools.count(1), []
    for position, module in enumerate(modules, 1):
        label, data = label_of(module) or f"module {position}", read(module)
        with working_on(label):
            units.append(read_unit(label, decode(data), ids))
    if not units:
        raise InputError("there are no modules to link")
    version = max(unit.version for unit in units)
    for unit in units:
        with working_on(unit.label):
            upgrade(unit, version, ids)
    with working_on(""):
        return encode(link_units(units, ids, library=library))
