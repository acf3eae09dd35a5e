"""Knows the mistakes in plain Python that fail on any data: a misspelt name, or a call with the wrong arguments.

Made-up data can cause their look-alikes, by skipping the code that sets a name or that replaces a placeholder.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from numbers import Number

import numpy
import torch

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_at, statements_in
from modelviz.graphlib.base.wording import did_you_mean
from modelviz.graphlib.frontends.torch import source_lines

_PLACEHOLDERS = Number, numpy.generic, str, list, tuple, dict, type(None)
_WRONG_CALL = re.compile(
    r"unexpected keyword argument|multiple values for argument|missing \d+ required|takes .+ given$"
)
_WRONG_USE = re.compile(
    r"^'(builtin_function_or_method|method|function)' object is not (subscriptable|iterable)"
    r"|^'(Tensor|Parameter|[\w.]*Size|int|float|bool)' object is not callable"
)


def is_an_unknown_name(error: BaseException, at: Location) -> bool:
    """Of a variable, or in a module. It is one even after a fault, unless a loop that made no turn sets it."""
    if isinstance(error, UnboundLocalError):
        name = "".join(str(error).split("'")[1:2])
    elif isinstance(error, AttributeError) and isinstance(error.obj, torch.nn.Module):
        name = error.name or ""
    else:
        return isinstance(error, NameError)
    before = [each for each in statements_in(at.file) if each.lineno < (at.line or 0)]
    start = max((each.lineno for each in before if isinstance(each, ast.FunctionDef)), default=0)
    loops = (each for each in before if isinstance(each, ast.For | ast.While) and each.lineno > start)
    return not _is_set_in((each for each in loops if each not in statements_at(at.file, at.line)), name)


def is_a_slip(error: BaseException, at: Location) -> bool:
    """For a run in which nothing has stood in for a result, so that every object has its real type."""
    statements = statements_at(at.file, at.line)[-1:]
    if not statements or source_lines.is_a_librarys(source_lines.raised_at(error)[0][0].f_code.co_filename):
        return False
    if isinstance(error, AttributeError) and (name := error.name):
        may_be_meant = hasattr(torch.Tensor, name) or hasattr(numpy.ndarray, name)
        if isinstance(error.obj, _PLACEHOLDERS) and (may_be_meant or not did_you_mean(name, dir(error.obj))):
            return False
        return not isinstance(error.obj, torch.nn.Module) and not _is_set_in(
            statements_in(at.file), name, ast.Attribute
        )
    is_spread = any(
        isinstance(node, ast.Starred) or getattr(node, "arg", "") is None for node in ast.walk(*statements)
    )
    is_wrong = _WRONG_USE.search(str(error)) or (_WRONG_CALL.search(str(error)) and not is_spread)
    return isinstance(error, TypeError) and bool(is_wrong)


def _is_set_in(statements: Iterable[ast.stmt], name: str, kind: type = ast.expr) -> bool:
    nodes = (node for statement in statements for node in ast.walk(statement) if isinstance(node, kind))
    stored = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(name in (getattr(node, "id", None), getattr(node, "attr", None)) for node in stored)
