"""Runs a cell's text as a notebook would."""

from __future__ import annotations
import __future__

import _ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from .modules import WorkspaceModules

CO_COROUTINE = 0x80
_loops: list[Any] = []


def run(code: str, name: str, namespace: dict[str, Any], modules: WorkspaceModules) -> object:
    """The value of the last statement, if that is an expression with no semicolon after it."""
    statements = _parse(code, name)
    shows_value = not code.rstrip().endswith(";")
    flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    steps: list[tuple[_ast.stmt, CodeType]] = []
    for statement in statements:
        if statement is statements[-1] and isinstance(statement, _ast.Expr) and shows_value:
            step = compile(_ast.Expression(statement.value), name, "eval", flags, dont_inherit=True)
        else:
            step = compile(_ast.Module([statement], []), name, "exec", flags, dont_inherit=True)
        flags |= step.co_flags & __future__.annotations.compiler_flag
        steps.append((statement, step))

    value = None
    modules.look_again()
    for statement, step in steps:
        try:
            if names := _imported(statement):
                modules.before_import(names)
            value = eval(step, namespace)
            if step.co_flags & CO_COROUTINE:
                value = _wait_for(value)
        finally:
            modules.after_statement(namespace)
    return value


def _imported(statement: _ast.AST) -> list[str]:
    """The modules that a statement names, also within `try`, `if` and the like."""
    if isinstance(statement, _ast.Import):
        return [alias.name for alias in statement.names]
    if isinstance(statement, _ast.ImportFrom):
        return [statement.module or ""]
    if isinstance(statement, (_ast.FunctionDef, _ast.AsyncFunctionDef)):
        return []
    blocks = (getattr(statement, block, ()) for block in ("body", "handlers", "orelse", "finalbody"))
    return [name for block in blocks for inner in block for name in _imported(inner)]


def _parse(code: str, name: str) -> list[_ast.stmt]:
    """A line is read as IPython's only where Python refuses it, so text in strings is left alone."""
    while True:
        try:
            tree: Any = compile(code, name, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
            return list(tree.body)
        except SyntaxError as error:
            from .magics import translate

            translated = translate(code, error.lineno or 0)
            if translated is None:
                raise
            code = translated


def _wait_for(coroutine: Any) -> object:
    import asyncio

    # One loop for all cells, so that what one has opened works in the next.
    if not _loops or _loops[-1].is_closed():
        _loops.append(asyncio.new_event_loop())
    task = _loops[-1].create_task(coroutine)
    try:
        return _loops[-1].run_until_complete(task)
    finally:
        task.cancel()
