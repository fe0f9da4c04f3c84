"""What the interpreter works out about a module before it runs it."""

from collections import defaultdict

from caulk._ir.contents import contents_of
from caulk._ir.nodes import Instruction, Loop, Module, Variable, mentioned_in, walk
from caulk._ir.opcodes import opcode
from caulk._ir.types import decoration, natural_size
from caulk._lang.checks import Site
from caulk._lang.values import Storage
from caulk._runtime.drivers.check.arithmetic import constant_values
from caulk._runtime.drivers.check.hazards import Usage

_MOST_BATCH_ITEMS = 1 << 14  # more would fall out of the processor's cache
_BATCH_BYTES = 1 << 27
_SHADOW_RATIO = 8  # roughly, the bytes of bookkeeping for a byte of shared memory


class Program:
    def __init__(self, module: Module) -> None:
        self.contents = contents = contents_of(module)
        self.function = module.entry_points[0].function
        self.constants = {constant: constant_values(constant) for constant in contents.constants}
        indexed = {each.operands[0] for each in contents.instructions if opcode(each.op).chains}
        # Variables that hold one value for each item, and so need no addresses.
        self.registers = {
            each
            for each in contents.variables
            if each.type.storage in ("Function", "Private", "Input") and each not in indexed
        }
        sites: dict[Storage, list[Site]] = defaultdict(list)
        used = {each for function in contents.functions for each in mentioned_in(function.body)}
        blind: set[Site] = set()
        for instruction in contents.instructions:
            if instruction.op == "Check.Access":
                site = instruction.operands[0]
                sites[site.storage].append(site)
            elif instruction.op == "AtomicExchange" and instruction not in used:
                blind.add(site)
        self.usages = {storage: _usage(storage, found, blind) for storage, found in sites.items()}
        self._may_wait = any(
            isinstance(node, Loop) and _depends_on_atomics(node)
            for function in contents.functions
            for node in walk(function.body)
        )

    def groups_per_batch(self, group_items: int) -> int:
        if self._may_wait:  # for an earlier group, which must then have run to its end
            return 1
        sizes: dict[str, int] = defaultdict(int)
        for variable in self.contents.variables:
            sizes[variable.type.storage] += natural_size(variable.type.pointee)
        item_bytes = 4 * len(self.contents.instructions) + 2 * sizes["Function"]
        group_bytes = group_items * item_bytes + _SHADOW_RATIO * sizes["Workgroup"]
        return max(1, min(_MOST_BATCH_ITEMS // group_items, _BATCH_BYTES // max(group_bytes, 1)))


def binding_of(variable: Variable) -> int | None:
    found = decoration(variable.decorations, "Binding")
    return found[0] if found else None


def _usage(storage: Storage, sites: list[Site], blind: set[Site]) -> Usage:
    binding = binding_of(next(iter(storage.views.values())))
    overwrites = frozenset(site for site in sites if site.kind == "write" or site in blind)
    return Usage(
        min(site.itemsize for site in sites), frozenset(site.kind for site in sites), overwrites, binding
    )


def _depends_on_atomics(loop: Loop) -> bool:
    return any(isinstance(each, Instruction) and opcode(each.op).atomic for each in mentioned_in(loop.body))
