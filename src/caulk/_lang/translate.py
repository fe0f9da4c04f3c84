"""Turns a kernel and the types of its arguments into an IR module, with the way to call it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, Literal, NamedTuple

from caulk._errors import Location
from caulk._ir import types
from caulk._ir.builder import Builder, word
from caulk._ir.contents import contents_of
from caulk._ir.dead_code import remove_dead_code
from caulk._ir.nodes import EntryPoint, Function, Global, Instruction, Module, Value, Variable, root_of, walk
from caulk._ir.opcodes import opcode
from caulk._ir.sinking import sink
from caulk._ir.types import U32, Member, Pointer, Struct, Vector, natural_size
from caulk._lang import arrays
from caulk._lang.captures import Captures
from caulk._lang.complex_numbers.parts import as_type
from caulk._lang.context import Context, KernelState
from caulk._lang.dtypes import DType
from caulk._lang.functions import invoke
from caulk._lang.gradients.adjoint import GRADIENTS, differentiate
from caulk._lang.grid import SIZE_RANGE, Geometry, Grid
from caulk._lang.host import TENSOR_MAP, HostProgram, Packer, Word
from caulk._lang.library.long_loops import guard_long_loops
from caulk._lang.nesting import DEEPEST_SYNTAX, deep_stack, too_deep
from caulk._lang.precision import Inference, with_inference
from caulk._lang.source import Source
from caulk._lang.statements import Frame
from caulk._lang.tiles import pipelining
from caulk._lang.tiles.arranging import choose_items
from caulk._lang.tiles.overlap import defer_waits
from caulk._lang.tiles.placement import Placement
from caulk._lang.tiles.planning import placements
from caulk._lang.tiles.survey import Survey
from caulk._lang.tiles.unit_multipliers import unit_shape
from caulk._lang.values import ArrayRef, Complex, Storage
from caulk._lang.weak_ops import INT32_RANGE
from caulk._system.interpreter import compiling
from caulk._target import Feature, MatrixShape, Target

FAULT_SLOT, SPILL_SLOT = -1, -2  # the second is for shared memory that does not fit


class ArrayType(NamedTuple):
    """What a kernel is specialised on for an array. Sizes, strides and the offset are read at each launch."""

    dtype: DType
    rank: int
    # "rows": only the last stride is known, and is 1. "number": the kernel gets the one element's value.
    layout: Literal["packed", "rows", "strided", "number"]
    has_offset: bool


class ArrayParameter(NamedTuple):
    argument: int
    type: ArrayType
    slot: int  # arrays in one buffer share a slot


class ScalarParameter(NamedTuple):
    argument: int
    dtype: DType | None  # None for a weak number
    python_type: type


@dataclass(frozen=True)
class ConstParameter:
    value: Any = field(compare=False)
    key: Any


class Program(NamedTuple):
    source: Source
    captures: Captures


@dataclass
class Translation:
    module: Module | None  # which the disk cache does not keep
    slots: list[int]  # the slot that each storage binding takes
    written: dict[int, Location | None]  # array arguments, each with a line that writes it
    pack_scalars: Packer
    scalar_bytes: int
    scalars_in_buffer: bool  # too many for push constants, so in a uniform buffer after the other bindings
    cooperative: bool
    faults: dict[int, Any] = field(default_factory=dict)
    tiled_axes: list[int] = field(default_factory=list)  # along which each group takes tiles of its own
    read: list[int] = field(default_factory=list)  # as in `KernelState`
    items: int | None = None  # for an open geometry, in place of a module: the group that suits the tiles


@compiling
def translate(
    program: Program,
    parameters: dict[str, Any],
    arguments: Sequence[Any],
    geometry: Geometry,
    grid: Any,
    target: Target,
    *,
    debug: bool = False,
    ask_device: Callable[[set[MatrixShape]], Target] | None = None,
) -> Translation:
    """`parameters` gives each name a parameter as above, which indexes `arguments`.

    That of a tuple is a plain tuple: its class as a constant, and then its items' parameters.
    `ask_device` gives the target with the layouts of some cooperative matrices.
    """
    source, captures = program
    debug = debug or target.interpreted

    inference = Inference()

    def attempt(tiles: Placement | None, inference: Inference) -> _Attempt:
        prologue, buffers = Builder(), {FAULT_SLOT: Storage("fault", "StorageBuffer")}
        host = HostProgram(prologue, arguments, grid)
        state = KernelState(
            target,
            host,
            Grid(prologue, host, geometry),
            debug,
            buffers[FAULT_SLOT],
            captures,
            tiles or Survey(),
        )
        state.accesses = {} if GRADIENTS in parameters else None
        context = Context(Builder(), invoke, inference, state)
        names = {name: _receive(context, name, parameter, buffers) for name, parameter in parameters.items()}
        if tiles:
            pipelining.prepare(context, tiles)
            _items_in_group(state)  # for its guards
        gradients = names.pop(GRADIENTS, None)
        Frame(context, source, names).run(source.tree.body)
        if gradients is not None:
            differentiate(context, gradients)
        return _finish(context, Function(source.name), buffers)

    try:
        with deep_stack():
            found = with_inference(partial(attempt, None), inference)
            survey = found.state.tiles
            shapes = {shape for each in survey.products.values() if (shape := unit_shape(each, target))}
            known = (
                ask_device(shapes) if ask_device and Feature.COOPERATIVE_MATRIX in target.features else target
            )
            if survey.shapes and geometry.is_open:
                return replace(found.translation, module=None, items=choose_items(survey, known))
            if survey.shapes:
                for placement in placements(survey, known, geometry, _items_in_group(found.state)):
                    found = with_inference(partial(attempt, placement), inference)
                    if found.shared_bytes <= target.limits.shared_bytes:
                        break
            return found.translation
    except RecursionError:  # the syntax is within its limit, so it is the values
        raise too_deep(f"the values of {source.name}", DEEPEST_SYNTAX) from None


class _Attempt(NamedTuple):
    translation: Translation
    state: KernelState
    shared_bytes: int


def _items_in_group(state: KernelState) -> int:
    """A launch's last, smaller groups get a kernel compiled for their size."""
    sizes = state.grid.geometry.group
    if state.grid.geometry.edge:
        dispatched = [state.host.compute(f"grid[2][{axis}]") for axis in range(len(sizes))]
        sizes = tuple(int(each.value) for each in dispatched)
        for number, size in zip(dispatched, sizes, strict=True):
            state.host.is_within(number, size, size)
    return prod(sizes)


def _may_be_folded(context: Context) -> bool:
    """Onto fewer items, for which its own number must be known."""
    target = context.kernel.target
    if prod(context.kernel.grid.geometry.group) > target.limits.group_items:
        return True
    if {Feature.BUFFER_INT64_ATOMICS, Feature.SHARED_INT64_ATOMICS} <= target.features:
        return False
    nodes = (each for each in walk(context.builder.block) if isinstance(each, Instruction))
    return any(opcode(each.op).atomic and types.width_of(each.type) == 64 for each in nodes)


def _finish(context: Context, function: Function, buffers: dict[int, Storage]) -> _Attempt:
    """Completes the kernel whose statements have been run, and binds what it uses."""
    state, host, target = context.kernel, context.kernel.host, context.kernel.target
    geometry = state.grid.geometry
    if geometry.edge and _may_be_folded(context):
        geometry = Geometry((_items_in_group(state),))
    if Feature.LONG_LOOPS not in target.features:
        guard_long_loops(context)
    state.grid.finish(state.cooperative)
    for block in () if state.cooperative else state.exits:
        block.append(Instruction("Return", types.VOID, ()))
    function.body = state.grid.prologue.block + context.builder.block
    remove_dead_code(function)
    if Feature.WARPGROUP_MATRIX in target.features and isinstance(state.tiles, Placement):
        defer_waits(function.body)

    contents = contents_of(function)
    live: set[Value] = {*contents.variables, *contents.instructions}
    shared_bytes = sum(natural_size(each.type.pointee) for each in contents.variables_in("Workgroup"))
    has_tiles = isinstance(state.tiles, Placement)
    if not has_tiles:
        state.tiles.conclude(context, live, shared_bytes)
    used = {slot: storage for slot, storage in buffers.items() if not live.isdisjoint(storage.views.values())}
    _bind_buffers(list(used.values()), contents.instructions, state)
    words = sorted((each for each in host.words if each.placeholder in live), key=lambda each: -each.size)
    scalar_bytes = sum(each.size for each in words)
    scalars_in_buffer = scalar_bytes > target.limits.push_constant_bytes
    slots = [*used, *[SPILL_SLOT] * (shared_bytes > target.limits.shared_bytes)]
    _place_scalars(function, words, len(slots) if scalars_in_buffer else None)
    if scalars_in_buffer and not target._policy.has_many_registers:  # a Pi holds those in registers
        sink(function.body, {each.placeholder for each in words})
    translation = Translation(
        _module(function, geometry),
        slots,
        state.written,
        host.packer(words),
        scalar_bytes,
        scalars_in_buffer,
        state.cooperative,
        state.faults,
        sorted(state.group_axes - state.item_axes) if has_tiles else [],
        state.read,
    )
    return _Attempt(translation, state, shared_bytes)


def _receive(context: Context, name: str, parameter: Any, buffers: dict[int, Storage]) -> Any:
    if isinstance(parameter, ConstParameter):
        return parameter.value
    if isinstance(parameter, ArrayParameter):
        storage = buffers.setdefault(parameter.slot, Storage(name.strip("<>"), "StorageBuffer"))
        context.kernel.array_names[parameter.argument] = name
        array = context.kernel.arrays[parameter.argument] = _receive_array(context, parameter, storage)
        return arrays.read(context, array, ()) if parameter.type.layout == "number" else array
    if isinstance(parameter, ScalarParameter):
        compute = context.kernel.host.compute
        source = f"{parameter.python_type.__name__}(arguments[{parameter.argument}])"
        is_pair = parameter.python_type is complex
        number = Complex(compute(f"{source}.real"), compute(f"{source}.imag")) if is_pair else compute(source)
        return number if parameter.dtype is None else as_type(context, number, parameter.dtype)
    record, *items = (_receive(context, name, item, buffers) for item in parameter)
    return tuple.__new__(record, items)


def _receive_array(context: Context, parameter: ArrayParameter, storage: Storage) -> ArrayRef:
    def read(attribute: str, within: tuple[int, int]) -> Any:
        return context.kernel.host.compute(
            f"arguments[{parameter.argument}].{attribute}", always_within=within
        )

    dtype, rank, layout, has_offset = parameter.type
    shape = tuple(read(f"shape[{axis}]", SIZE_RANGE) for axis in range(rank))
    if layout == "packed":
        strides = arrays.packed_strides(context, shape)
    else:
        strides = tuple(read(f"_strides[{axis}]", INT32_RANGE) for axis in range(rank))
        strides = (*strides[:-1], 1) if layout == "rows" else strides
    offset = read("_offset", SIZE_RANGE) if has_offset else 0
    return arrays.in_own_units(
        context, ArrayRef(storage, dtype, shape, strides, offset, argument=parameter.argument)
    )


def _bind_buffers(buffers: list[Storage], instructions: list[Any], state: KernelState) -> None:
    written = {root_of(each.operands[0]) for each in instructions if opcode(each.op).writes}
    read = {root_of(pointer) for each in instructions for pointer in _pointers_read(each)}
    for binding, storage in enumerate(buffers):
        views = storage.views.values()
        decorations: list[types.Decoration] = [("DescriptorSet", 0), ("Binding", binding)]
        if written.isdisjoint(views):
            decorations.append(("NonWritable",))
        elif not read.isdisjoint(views):
            decorations += [("Aliased",)] * (len(views) > 1)
            decorations += [("Coherent",)] * (state.cooperative or state.fenced)
            decorations += [("Volatile",)] * state.fenced
        for variable in views:
            variable.decorations = tuple(decorations)


def _pointers_read(instruction: Any) -> Iterator[Value]:
    facts = opcode(instruction.op)
    if facts.atomic or not (facts.chains or facts.writes):
        yield from (each for each in instruction.operands if isinstance(getattr(each, "type", None), Pointer))


def _place_scalars(function: Function, words: list[Word], binding: int | None) -> None:
    offsets = accumulate((each.size for each in words), initial=0)
    members = [Member(each.type, offset) for each, offset in zip(words, offsets, strict=False)]
    block = Struct(members, (("Block",),), "Scalars")
    variable = Variable(Pointer("PushConstant", block), "scalars")
    if binding is not None:
        variable = Variable(
            Pointer("Uniform", block), "scalars", (("DescriptorSet", 0), ("Binding", binding))
        )
    builder = Builder()
    for index, each in enumerate(words):
        if each.type is TENSOR_MAP:
            each.placeholder.op, each.placeholder.operands = "AccessChain", (variable, word(index))
        else:
            each.placeholder.op, each.placeholder.operands = "Load", (builder.access(variable, index),)
    function.body[:0] = builder.block


def _module(function: Function, geometry: Geometry) -> Module:
    items = prod(geometry.group)
    if not geometry.edge:
        return Module([EntryPoint("main", function, (("LocalSize", items, 1, 1),))])
    chosen = Global("SpecConstant", U32, (items,), (("SpecId", 0),))
    size = Global(
        "SpecConstantComposite", Vector(U32, 3), (chosen, word(1), word(1)), (("BuiltIn", "WorkgroupSize"),)
    )
    return Module([EntryPoint("main", function)], retained=[size])
