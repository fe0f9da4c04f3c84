"""Evaluates Python's expressions."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType
from typing import Any, ClassVar

import numpy as np

from caulk._errors import CaulkError, CompileError
from caulk._ir.nodes import Value
from caulk._lang import (
    arrays,
    comparisons,
    dtypes,
    merge,
    methods,
    operators,
    records,
    structured,
    syntax,
    weak_ops,
)
from caulk._lang.builtins.faults import fault
from caulk._lang.builtins.vectors import matrix, vector
from caulk._lang.calls import call_object
from caulk._lang.complex_numbers.arithmetic import conjugate
from caulk._lang.context import Context
from caulk._lang.convert import as_bool, as_number, cast, negation, reduce_truths, split_lanes, truth
from caulk._lang.enclosed import MISSING
from caulk._lang.flow import Case, Flow, Names
from caulk._lang.nesting import DEEPEST_SYNTAX, too_deep
from caulk._lang.rows import as_values
from caulk._lang.source import Source
from caulk._lang.symbols import COMPARISONS, MIRRORED, NEGATED, SYMBOLS
from caulk._lang.tiles import arithmetic as tiles
from caulk._lang.tiles import builtins as tile_builtins
from caulk._lang.values import (
    ArrayRef,
    Complex,
    Host,
    RunTime,
    Text,
    Tile,
    Typed,
    Unusable,
    WeakInt,
    are_numbers,
    describe,
    is_integer,
    is_number,
    is_static,
)
from caulk._lang.vectors import METHODS, ShapeError, broadcast, elements_of, indexed, is_small

_CHOSEN = "<chosen>"
_AS_ARRAY = {"shape": (), "ndim": 0, "size": 1}  # as a NumPy scalar has them


def _compare_constants(symbol: str, left: Any, right: Any) -> bool:
    try:
        return bool(COMPARISONS[symbol].function(left, right))
    except (TypeError, ValueError) as error:
        raise CompileError(str(error)) from None


class Expressions(Flow, ABC):
    _visitors: ClassVar[dict[type, Callable[..., Any]]]  # the method `on_Name` for `ast.Name`, and so on

    def __init_subclass__(cls) -> None:
        names = (name for name in dir(cls) if name.startswith("on_"))
        cls._visitors = {getattr(ast, name.removeprefix("on_")): getattr(cls, name) for name in names}

    def __init__(self, context: Context, source: Source, names: Names) -> None:
        super().__init__(context, names)
        self.source = source
        self._compared: dict[ast.Compare, tuple[Any, Any]] = {}

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    def visit(self, node: ast.expr | ast.stmt, *, as_condition: bool = False) -> Any:
        """Errors point at the innermost node that is the user's."""
        path = self.context.path
        outer = len(path)
        path.append(node)
        try:
            if outer >= DEEPEST_SYNTAX:
                raise too_deep("statements and expressions", DEEPEST_SYNTAX)
            if (method := self._visitors.get(type(node))) is None:
                raise syntax.unsupported(node)
            return truth(self.context, method(self, node)) if as_condition else method(self, node)
        except ShapeError as mismatch:
            raise CompileError(
                str(mismatch), location=None if self.source.is_library else self.source.location(node)
            ) from None
        except CaulkError as error:
            if error.location is None and not self.source.is_library:
                error.location = self.source.location(node)
            raise
        finally:
            del path[outer:]

    def values(self, nodes: Iterable[ast.expr]) -> tuple[Any, ...]:
        found: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += self.items(self.visit(node.value))
            else:
                found.append(self.visit(node))
        return tuple(found)

    def items(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, Typed) and value.lanes > 1:
            return split_lanes(self.context, value)
        return value if type(value) is tuple else methods.items_of(*as_values(self.context, (value,)))

    def on_Constant(self, node: ast.Constant) -> Any:
        if isinstance(node.value, bytes):
            raise CompileError("bytes values are not supported in a kernel")
        return node.value

    def on_JoinedStr(self, node: ast.JoinedStr) -> Text:
        return Text(self.values(node.values))

    def on_FormattedValue(self, node: ast.FormattedValue) -> tuple[Any, str]:
        pieces = self.visit(node.format_spec).parts if node.format_spec else ()
        if not all(map(is_static, pieces)):
            raise CompileError("a format must be known while compiling")
        return self.visit(node.value), "".join(
            each if isinstance(each, str) else format(*each) for each in pieces
        )

    def on_Name(self, node: ast.Name) -> Any:
        if (value := self.scope.get(node.id, MISSING)) is not MISSING:
            if isinstance(value, Unusable):
                raise value.error(node.id)
            return value
        if node.id in self.source.function.__code__.co_varnames:
            raise merge.UNASSIGNED.error(node.id)
        if (value := self.context.captures.name(self.source, node.id)) is MISSING:
            raise CompileError(f"{node.id} is not defined")
        return value

    def on_Tuple(self, node: ast.Tuple) -> Any:
        return self.values(node.elts)

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        """Unrolled into a tuple. This is for the library, and no part of the public language."""
        if not self.source.is_library:
            raise syntax.unsupported(node)
        outer, found = self.scope, []

        def expand(clauses: list[ast.comprehension]) -> None:
            if not clauses:
                found.append(self.visit(node.elt))
                return
            for item in self.items(self.visit(clauses[0].iter)):
                self.context.path.append(len(found))
                self.assign(clauses[0].target, item)
                if all(self.condition(test) is True for test in clauses[0].ifs):
                    expand(clauses[1:])
                self.context.path.pop()

        self.names = dict(outer)
        expand(node.generators)
        self.names = outer
        return tuple(found)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.visit(node.value)
        self.assign(node.target, value)
        return value

    def on_Slice(self, node: ast.Slice) -> Any:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def on_Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.visit(node.value), node)

    def attribute(self, owner: Any, node: ast.Attribute) -> Any:
        if isinstance(owner, ArrayRef) and node.attr in METHODS:
            (owner,) = as_values(self.context, (owner,))
        if isinstance(owner, ArrayRef):
            return structured.attribute(self.context, owner, node.attr)
        if is_small(owner) and node.attr in ("real", "imag"):
            return broadcast(partial(self.attribute, node=node), owner)
        if isinstance(owner, Tile):
            return tile_builtins.attribute(self.context, owner, node.attr)
        if (found := methods.class_function(owner, node.attr)) is not None:
            return found
        if is_number(owner) and (found := self._of_number(owner, node.attr)) is not None:
            return found
        if (
            isinstance(owner, tuple)
            and (found := methods.attribute(self.context, owner, node.attr)) is not NotImplemented
        ):
            return found
        value = MISSING if isinstance(owner, RunTime) else self.context.captures.attribute(owner, node.attr)
        if value is MISSING:
            raise CompileError(f"{ast.unparse(node.value)} is {describe(owner)}, which has no .{node.attr}")
        return value

    def _of_number(self, number: Any, name: str) -> Any:
        if name in ("conjugate", "conj"):
            return MethodType(conjugate, number)
        if name in _AS_ARRAY and isinstance(number, Typed | Complex):
            return _AS_ARRAY[name]
        if not isinstance(number, RunTime) or name not in ("dtype", "real", "imag"):
            return None
        if name == "dtype" or isinstance(number, Complex):
            return getattr(number, name, None)
        if name == "real":
            return number
        return cast(self.context, 0, number.dtype) if isinstance(number, Typed) else 0

    def on_Subscript(self, node: ast.Subscript) -> Any:
        return self.subscript(self.visit(node.value), self.visit(node.slice))

    def subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, ArrayRef):
            return (structured.read_field if isinstance(index, str) else arrays.read)(
                self.context, owner, index
            )
        if is_small(owner) or (is_number(owner) and type(index) is tuple and not index):
            return indexed(owner, index, self.subscript)
        if isinstance(owner, Typed) and owner.lanes > 1 and isinstance(index, int):
            return Typed(self.builder.extract(owner.value, index), owner.dtype)
        if records.own_operator(owner, "getitem"):
            return methods.operate(self.context, "getitem", owner, index)
        if isinstance(index, slice) and not is_static((index.start, index.stop, index.step)):
            raise CompileError("a slice's bounds must be known while compiling")
        if isinstance(owner, tuple) and isinstance(index, RunTime) and (fields := records.fields_of(owner)):
            return self._pick(fields, index)
        if isinstance(owner, np.ndarray) or hasattr(owner, "numpy"):
            raise CompileError("this array is not an argument of the kernel", hint="Pass it as one.")
        if isinstance(owner, RunTime) or not is_static(index):
            raise CompileError(f"{describe(owner)} cannot be indexed")
        try:
            return owner[index]
        except (LookupError, TypeError) as error:
            raise CompileError(f"{describe(owner)} has no item {index!r}") from error

    def _pick(self, items: tuple[Any, ...], index: Any) -> Any:
        """A tuple's item, by an index that is known only at run time. One out of range gives the last."""
        context, count, is_users = self.context, len(items), not self.source.is_library
        index = as_number(index)
        if not is_integer(index):
            raise CompileError(f"an index must be an integer, not {describe(index)}")

        def holds(symbol: str, number: int) -> Any:
            return comparisons.compare(context, symbol, index, number)

        if is_users and context.kernel.debug:
            message = Text(("index ", (index, ""), f" is out of bounds for a tuple of {count}"))
            inside = truth(context, self._all((holds(">=", -count), holds("<", count))))
            self.branch(inside, lambda: None, lambda: fault.expand(context, message))
        chosen = items[-1]
        for position in range(-count * is_users, count - 1):
            found = truth(context, holds("==", position))
            chosen = self.choose(found, lambda at=position: items[at], lambda rest=chosen: rest)
        return chosen

    def on_Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        takes_lists = function is vector or function is matrix
        arguments = self.values(map(syntax.lists_as_tuples, node.args) if takes_lists else node.args)
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise CompileError("** arguments are not supported in a kernel")
            keywords[keyword.arg] = self.visit(keyword.value)
        return call_object(self.context, function, arguments, keywords, trusted=self.source.is_library)

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return self.combine(SYMBOLS[type(node.op)], self.visit(node.left), node.right, self.binary)

    def combine(self, symbol: str, left: Any, right: ast.expr, operate: Callable[..., Any]) -> Any:
        """A product of tiles that is added to another accumulates into that."""
        is_product = isinstance(right, ast.BinOp) and isinstance(right.op, ast.MatMult)
        if not (symbol == "+" and isinstance(left, Tile) and is_product):
            return operate(symbol, left, self.visit(right))
        assert isinstance(right, ast.BinOp)
        factors = self.visit(right.left), self.visit(right.right)
        if not any(isinstance(each, Tile) for each in factors):
            return operate(symbol, left, self.binary("@", *factors))
        product, is_added = tile_builtins.matmul(self.context, *factors, left)
        return product if is_added else operate(symbol, left, product)

    def binary(self, symbol: str, left: Any, right: Any) -> Any:
        if symbol == "@" and (isinstance(left, Tile) or isinstance(right, Tile)):
            return tile_builtins.matmul(self.context, left, right)[0]
        return self._operate(operators.binary, symbol, left, right)

    def _operate(self, operator: Callable[..., Any], symbol: str, *operands: Any) -> Any:
        if are_numbers(operands):
            return operator(self.context, symbol, *operands)
        operands = as_values(self.context, operands)
        return tiles.elementwise(self.context, partial(operator, self.context, symbol), *operands)

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return as_bool(negation(self.builder, self.condition(node.operand)))
        return self._operate(operators.unary, SYMBOLS[type(node.op)], self.visit(node.operand))

    def _not(self, value: Any) -> Any:
        return as_bool(negation(self.builder, truth(self.context, value)))

    def choose(self, condition: bool | Value, yes: Callable[..., Any], no: Callable[..., Any]) -> Any:
        """Evaluates only the alternative that the condition picks."""
        if isinstance(condition, bool):
            return yes() if condition else no()
        self.branch(condition, partial(self._keep, yes), partial(self._keep, no))
        return self._kept()

    def _keep(self, alternative: Callable[..., Any], *arguments: Any) -> None:
        value = alternative(*arguments)
        self.scope[_CHOSEN] = value

    def _kept(self) -> Any:
        chosen = self.scope.pop(_CHOSEN)
        if isinstance(chosen, Unusable):
            raise chosen.error("this value")
        return chosen

    def case(self, test: ast.expr, then: Callable[[], None]) -> Case:
        def taken() -> None:
            self.assume(test, True)
            then()

        return Case(partial(self.condition, test), taken, partial(self.assume, test, False), test)

    def on_IfExp(self, node: ast.IfExp) -> Any:
        cases = []
        rest: ast.expr = node
        while isinstance(rest, ast.IfExp):
            cases.append(self.case(rest.test, partial(self._keep, self.visit, rest.body)))
            rest = rest.orelse
        self.first_of(cases, partial(self._keep, self.visit, rest))
        return self._kept()

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node, self.visit)

    def _short_circuit(self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Any]) -> Any:
        is_and, values = isinstance(node.op, ast.And), {}

        def test(operand: ast.expr) -> bool | Value:
            values[operand] = evaluate(operand)
            return truth(self.context, values[operand])

        cases = [
            Case(
                partial(test, each),
                partial(self._keep, values.get, each),
                partial(self.assume, each, is_and),
                each,
                not is_and,
            )
            for each in node.values[:-1]
        ]
        self.first_of(cases, partial(self._keep, evaluate, node.values[-1]))
        return self._kept()

    def condition(self, node: ast.expr) -> bool | Value:
        if not isinstance(node, ast.BoolOp):
            return self.visit(node, as_condition=True)  # type: ignore[no-any-return]
        return truth(self.context, self._short_circuit(node, lambda each: as_bool(self.condition(each))))

    def assume(self, test: ast.expr, outcome: bool) -> None:
        """Narrows the ranges of weak ints by a test just evaluated, so that `while k < n` stays 32-bit."""
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == outcome:
            for operand in test.values:
                self.assume(operand, outcome)
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            self.assume(test.operand, not outcome)
        elif isinstance(test, ast.Compare) and test in self._compared and type(test.ops[0]) in SYMBOLS:
            symbol = SYMBOLS[type(test.ops[0])]
            symbol = symbol if outcome else NEGATED[symbol]
            left, right = self._compared[test]
            self._narrow(test.left, left, symbol, right)
            self._narrow(test.comparators[0], right, MIRRORED[symbol], left)

    def _narrow(self, node: ast.expr, value: Any, symbol: str, other: Any) -> None:
        current = self.scope.get(node.id) if isinstance(node, ast.Name) else None
        if not isinstance(value, WeakInt) or not isinstance(current, WeakInt) or current.low is not value.low:
            return
        if is_integer(other):
            assert isinstance(node, ast.Name)
            self.scope[node.id] = weak_ops.narrowed(current, symbol, weak_ops.range_of(self.context, other))

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, position: int) -> Any:
            right = self.visit(node.comparators[position])
            if len(node.ops) == 1:
                self._compared[node] = left, right
            result = self._compare(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return result
            return self.choose(
                truth(self.context, result), lambda: chain(right, position + 1), lambda: result
            )

        return chain(self.visit(node.left), 0)

    def _compare(self, operator: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(operator, ast.Is | ast.IsNot):
            if isinstance(left, Typed | Host | Complex) and isinstance(right, RunTime | int | float):
                raise CompileError("`is` cannot compare numbers", hint="Use ==.")
            same = left == right if dtypes.is_dtype(left) and dtypes.is_dtype(right) else left is right
            return bool(same) == isinstance(operator, ast.Is)
        if isinstance(operator, ast.In | ast.NotIn):
            missing = self._lacks(right, left)
            return missing if isinstance(operator, ast.NotIn) else self._not(missing)
        symbol = SYMBOLS[type(operator)]
        if is_small(left) or is_small(right):
            return self._operate(comparisons.compare, symbol, left, right)
        if isinstance(left, tuple) or isinstance(right, tuple):
            return self._compare_tuples(symbol, left, right)
        if all(is_static(side) and not isinstance(side, int | float | np.generic) for side in (left, right)):
            return _compare_constants(symbol, left, right)
        return self._operate(comparisons.compare, symbol, left, right)

    def _equal(self, left: Any, right: Any) -> Any:
        """Of two items of tuples."""
        result = self._compare(ast.Eq(), left, right)
        return self._all(elements_of(result)) if is_small(result) else result

    def _lacks(self, container: Any, item: Any) -> Any:
        if (found := methods.operate(self.context, "contains", container, item)) is not NotImplemented:
            return self._not(found)
        return self._all(self._not(self._equal(each, item)) for each in self.items(container))

    def _compare_tuples(self, symbol: str, left: Any, right: Any) -> Any:
        names = COMPARISONS[symbol].method, COMPARISONS[MIRRORED[symbol]].method
        if (result := methods.operate_on_either(self.context, *names, left, right)) is not NotImplemented:
            return result
        declined = records.own_operator(left, names[0]) and records.own_operator(right, names[1])
        if isinstance(left, tuple) and isinstance(right, tuple) and not declined:
            a, b = records.fields_of(left), records.fields_of(right)
            if symbol in ("==", "!="):
                equal = len(a) == len(b) and self._all(self._equal(*pair) for pair in zip(a, b, strict=True))
                return equal if symbol == "==" else self._not(equal)
        if all(is_static(side) and not isinstance(side, np.generic) for side in (left, right)):
            return _compare_constants(symbol, left, right)
        raise CompileError(f"{symbol} is not defined for {describe(left)} and {describe(right)} in a kernel")

    def _all(self, results: Iterable[Any]) -> Any:
        return reduce_truths("LogicalAnd", self.context, results)
