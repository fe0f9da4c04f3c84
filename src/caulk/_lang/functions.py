"""Calls to functions of the language: inlining them, or compiling them once as routines."""

from functools import cache, partial
from typing import Any

from caulk._errors import CompileError
from caulk._ir.builder import Builder
from caulk._ir.dead_code import remove_dead_code
from caulk._ir.nodes import Function, Parameter, Value
from caulk._ir.types import vector_of
from caulk._lang import dtypes, merge
from caulk._lang.annotations import annotated_dtype, annotated_elements, is_const, mismatch
from caulk._lang.complex_numbers.parts import as_type, parts_of
from caulk._lang.context import Context
from caulk._lang.convert import as_number, to_typed
from caulk._lang.dtypes import DType
from caulk._lang.merge import Kind, TupleKind, TypedKind
from caulk._lang.nesting import DEEPEST_CALL
from caulk._lang.precision import Inference, with_inference
from caulk._lang.source import Func, Routine, Source
from caulk._lang.statements import Frame
from caulk._lang.values import (
    ArrayRef,
    Typed,
    describe,
    is_complex,
    is_weak_float,
    rebuild_tuple,
)

_routines: dict[Function, Routine] = {}


def invoke(context: Context, function: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    source = function._source
    names = _bind(source, args, kwargs)
    for name, annotation in source.annotations.items():
        if annotation is not Any:
            names[name] = _checked(context, source, name, names[name], annotation)
    if isinstance(function, Routine):
        return _call_routine(context, function, list(names.values()))
    if context.depth >= DEEPEST_CALL:
        raise CompileError(
            f"calls nest more than {DEEPEST_CALL} deep at {source.name}()",
            hint="Kernels cannot recurse; use a loop.",
        )
    context.depth += 1
    try:
        return Frame(context, source, names).run_function()
    finally:
        context.depth -= 1


def _bind(source: Source, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    code = source.function.__code__
    if not kwargs and len(args) == code.co_argcount == len(source.signature.parameters):
        return dict(zip(code.co_varnames, args, strict=False))
    try:
        bound = source.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(f"{source.name}(): {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _checked(context: Context, source: Source, name: str, value: Any, annotation: Any) -> Any:
    subject = f"{name} of {source.name}()"
    if is_const(annotation) and not merge.is_constant(value):
        raise CompileError(f"{subject} is a ck.Const, so it must be known while compiling")
    if (elements := annotated_elements(annotation)) and (
        problem := mismatch(elements, value.dtype if isinstance(value, ArrayRef) else None)
    ):
        raise CompileError(f"{subject} {problem}")
    dtype = annotated_dtype(annotation)
    if dtype is None:
        return value
    value = value if isinstance(value, ArrayRef) or is_complex(value) else as_number(value)
    if isinstance(value, ArrayRef) or isinstance(parts_of(value)[0], Typed):
        if value.dtype != dtype:
            raise CompileError(f"{subject} must be {dtype}, not {value.dtype}")
        return value
    if not dtypes.is_complex(dtype) and (
        is_complex(value) or (is_weak_float(value) and not dtypes.is_float(dtype))
    ):
        raise CompileError(f"{subject} must be {dtype}, not {describe(value)}")
    return as_type(context, value, dtype)


def _settle(context: Context, value: Any) -> Any:
    """Gives every weak number in `value` its default dtype."""
    if isinstance(value, tuple):
        return rebuild_tuple(value, [_settle(context, item) for item in value])
    typed = to_typed(context, value)
    return Typed(typed.value, typed.dtype)


def _pack(context: Context, value: Any, kind: Kind) -> Value:
    """A number as itself, or a tuple of numbers of one width as a vector."""
    leaves = merge.flatten(context, value, kind)
    return (
        leaves[0]
        if len(leaves) == 1
        else context.builder.construct(vector_of(leaves[0].type, len(leaves)), *leaves)
    )


def _unpack(builder: Builder, value: Value, kind: Kind) -> Any:
    return merge.restore(kind, iter(builder.lanes(value) if isinstance(kind, TupleKind) else [value]))


def _call_routine(context: Context, routine: Routine, arguments: list[Any]) -> Any:
    arguments = [_settle(context, argument) for argument in arguments]
    kinds = tuple(merge.kind_of(context, argument) for argument in arguments)
    function, result_kind = _compile_routine(routine, kinds)
    packed = [_pack(context, *pair) for pair in zip(arguments, kinds, strict=True)]
    return _unpack(context.builder, context.builder.call(function, *packed), result_kind)


@cache
def _compile_routine(routine: Routine, kinds: tuple[Kind, ...]) -> tuple[Function, Kind]:
    function, result_kind = with_inference(partial(_translate_routine, routine._source, kinds))
    _routines[function] = routine
    return function, result_kind


def routine_of(function: Function) -> Routine:
    return _routines[function]


def _translate_routine(
    source: Source, kinds: tuple[Kind, ...], inference: Inference
) -> tuple[Function, Kind]:
    function = Function(source.name)
    builder = Builder(function.body)
    context, names = Context(builder, invoke, inference), {}
    for name, kind in zip(source.signature.parameters, kinds, strict=True):
        leaves = merge.leaf_types(kind)
        function.parameters.append(Parameter(vector_of(leaves[0], len(leaves)), name))
        names[name] = _unpack(builder, function.parameters[-1], kind)
    result = _settle(context, Frame(context, source, names).run_function())
    result_kind = merge.kind_of(context, result)
    packed = _pack(context, result, result_kind)
    function.type = packed.type
    builder.effect("ReturnValue", packed)
    remove_dead_code(function)
    return function, result_kind


@cache
def routine_function(routine: Routine, *parameters: DType) -> Function:
    """The IR of a routine, for a pass to call. Without `parameters`, its annotations give their types."""
    kinds = tuple(map(TypedKind, parameters)) or tuple(
        map(_annotated_kind, routine._source.annotations.values())
    )
    return _compile_routine(routine, kinds)[0]


def _annotated_kind(annotation: Any) -> Kind:
    if (dtype := annotated_dtype(annotation)) is not None:
        return TypedKind(dtype)
    return TupleKind(annotation, tuple(map(_annotated_kind, annotation.__annotations__.values())))
