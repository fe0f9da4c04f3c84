"""Python's operators, by the symbols that the front end knows them by."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple


class Operator(NamedTuple):
    function: Callable[..., Any]
    node: type[ast.AST] | None = None  # None for one that is written as a call

    @property
    def method(self) -> str:
        """The name of the special method, without its underscores."""
        return self.function.__name__.rstrip("_")


BINARY = {
    "+": Operator(operator.add, ast.Add),
    "-": Operator(operator.sub, ast.Sub),
    "*": Operator(operator.mul, ast.Mult),
    "/": Operator(operator.truediv, ast.Div),
    "//": Operator(operator.floordiv, ast.FloorDiv),
    "%": Operator(operator.mod, ast.Mod),
    "**": Operator(operator.pow, ast.Pow),
    "@": Operator(operator.matmul, ast.MatMult),
    "<<": Operator(operator.lshift, ast.LShift),
    ">>": Operator(operator.rshift, ast.RShift),
    "&": Operator(operator.and_, ast.BitAnd),
    "|": Operator(operator.or_, ast.BitOr),
    "^": Operator(operator.xor, ast.BitXor),
    "divmod": Operator(divmod),
}
COMPARISONS = {
    "==": Operator(operator.eq, ast.Eq),
    "!=": Operator(operator.ne, ast.NotEq),
    "<": Operator(operator.lt, ast.Lt),
    "<=": Operator(operator.le, ast.LtE),
    ">": Operator(operator.gt, ast.Gt),
    ">=": Operator(operator.ge, ast.GtE),
}
UNARY = {
    "+": Operator(operator.pos, ast.UAdd),
    "-": Operator(operator.neg, ast.USub),
    "~": Operator(operator.invert, ast.Invert),
    "abs": Operator(abs),
}
SYMBOLS = {each.node: symbol for table in (BINARY, COMPARISONS, UNARY) for symbol, each in table.items()}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
