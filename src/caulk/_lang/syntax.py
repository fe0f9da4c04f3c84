"""Questions about syntax trees, and the rewrite that moves returns to the end of a function."""

import ast
from collections.abc import Iterator
from copy import copy
from functools import lru_cache

from caulk._errors import CompileError

_MOST_NESTED_RETURNS = 16  # after so many, a function's returns are jumps, which do not nest

_NAMES: dict[type[ast.AST], str] = {
    ast.List: "a list",
    ast.ListComp: "a list comprehension",
    ast.Dict: "a dict",
    ast.DictComp: "a dict comprehension",
    ast.Set: "a set",
    ast.SetComp: "a set comprehension",
    ast.GeneratorExp: "a generator expression",
    ast.FunctionDef: "a nested function",
    ast.ClassDef: "a class definition",
    ast.ImportFrom: "`import`",
    ast.Delete: "`del`",
    ast.YieldFrom: "`yield from`",
    ast.Starred: "`*` here",
}
_HINTS = {
    "a list": "Use a tuple, ck.vector, or ck.private(shape, dtype) for something to write to.",
    "a nested function": "Define it outside, with @ck.func.",
    "`raise`": "Use assert.",
}


def unsupported(node: ast.AST) -> CompileError:
    """The error for Python that kernels lack."""
    name = _NAMES.get(type(node), f"`{type(node).__name__.lower()}`")
    return CompileError(f"{name} is not supported in a kernel", hint=_HINTS.get(name, ""))


@lru_cache(maxsize=1024)
def assigned_names(node: ast.AST) -> frozenset[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


@lru_cache(maxsize=1024)
def partly_assigned_names(node: ast.AST) -> frozenset[str]:
    """Those of which an item or an attribute is assigned to."""
    found = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Subscript | ast.Attribute) and isinstance(each.ctx, ast.Store):
            while isinstance(each, ast.Subscript | ast.Attribute):
                each = each.value
            found |= {each.id} if isinstance(each, ast.Name) else set()
    return frozenset(found)


@lru_cache(maxsize=4096)
def lists_as_tuples(node: ast.expr) -> ast.expr:
    """Always the same node, since type inference knows a place by its nodes."""
    if not isinstance(node, ast.List | ast.Tuple):
        return node
    return ast.copy_location(ast.Tuple(list(map(lists_as_tuples, node.elts)), ast.Load()), node)


@lru_cache(maxsize=1024)
def mentioned_names(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def jumps_out(loop: ast.AST, *, is_inner: bool = False) -> bool:
    """Whether a trip of the loop may end early."""
    return any(
        isinstance(node, ast.Return)
        or (isinstance(node, ast.Break | ast.Continue) and not is_inner)
        or jumps_out(node, is_inner=is_inner or isinstance(node, ast.For | ast.While))
        for node in ast.iter_child_nodes(loop)
        if isinstance(node, ast.stmt)
    )


def node_at_depth(tree: ast.AST, depth: int) -> ast.stmt | ast.expr | None:
    """A statement or an expression that lies within so many others, if there is one."""
    level: list[ast.AST] = [tree]
    while level and depth:
        level, depth = [child for node in level for child in ast.iter_child_nodes(node)], depth - 1
    return next((node for node in level if isinstance(node, ast.stmt | ast.expr)), None)


def with_tail_returns(function: ast.FunctionDef) -> tuple[list[ast.stmt], bool]:
    """The body with `if c: return x` followed by the rest turned into an if/else, and whether every return
    is then the last thing that the function does."""
    body = _nest(function.body, _MOST_NESTED_RETURNS)
    returns = sum(isinstance(node, ast.Return) for statement in body for node in ast.walk(statement))
    return body, returns == sum(1 for _ in _tail_returns(body))


def _nest(statements: list[ast.stmt], levels: int) -> list[ast.stmt]:
    for position, statement in enumerate(statements if levels else ()):
        if isinstance(statement, ast.Return):
            return statements[: position + 1]
        if not isinstance(statement, ast.If):
            continue
        rest = statements[position + 1 :]
        then_returns, else_returns = _always_returns(statement.body), _always_returns(statement.orelse)
        if then_returns or else_returns or not rest:
            nested = copy(statement)
            nested.body = _nest(statement.body + ([] if then_returns else rest), levels - 1)
            nested.orelse = _nest(statement.orelse + ([] if else_returns else rest), levels - 1)
            return [*statements[:position], nested]
    return statements


def _always_returns(statements: list[ast.stmt]) -> bool:
    return any(
        isinstance(each, ast.Return)
        or (isinstance(each, ast.If) and _always_returns(each.body) and _always_returns(each.orelse))
        for each in statements
    )


def _tail_returns(statements: list[ast.stmt]) -> Iterator[ast.Return]:
    last = statements[-1] if statements else None
    if isinstance(last, ast.Return):
        yield last
    elif isinstance(last, ast.If):
        yield from _tail_returns(last.body)
        yield from _tail_returns(last.orelse)
