"""Knows when a missing key, an index past the end or a `None` owes nothing to made-up data.

That takes two things: no condition on the data leads to the line, and nothing that the line reads hangs on the data.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from types import FrameType

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.statements import statements_at, statements_in
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.faults.causes import Condition, assigned_to, last_name

_CHANGEABLE = dict, list, set, nn.ModuleDict, nn.ModuleList, nn.Sequential


def fails_on_any_data(
    error: BaseException, callers: Sequence[source_lines.Place], is_certain: Callable[[torch.Tensor], bool]
) -> bool:
    """`callers` are the frames that led to the module which raised."""
    places = [each for each in (*source_lines.raised_at(error), *callers) if is_users(_file(each[0]))]
    readers = [_Fixed(*place, is_certain) for place in places]
    if not readers or not all(reader.is_always_reached() for reader in readers):
        return False
    is_none = isinstance(error, AttributeError | TypeError) and "'NoneType'" in str(error)
    reader = readers[0]
    match reader.running():
        case ast.Subscript(holder, key) if isinstance(error, LookupError):
            return reader.has_fixed_keys(holder) and reader.is_known(key)
        case ast.Subscript(used) | ast.Attribute(used) | ast.Call(ast.Attribute(used)) | ast.BinOp(used) if (
            is_none and reader.is_always_none(used)
        ):
            return True
        case ast.Call(used) | ast.BinOp(right=used) if is_none:
            return reader.is_always_none(used)
    return False


class _Fixed(Condition):
    """Stricter than its base: it trusts no argument, and nothing that other code may change."""

    def __init__(self, frame: FrameType, offset: int, is_certain: Callable[[torch.Tensor], bool]) -> None:
        super().__init__(frame, is_certain)
        self._span = next(islice(frame.f_code.co_positions(), offset // 2, None))
        self._around = statements_at(_file(frame), self._span[0])

    def running(self) -> ast.AST | None:
        """The innermost expression that the instruction belongs to."""
        nodes = (node for statement in self._around[-1:] for node in ast.walk(statement))
        ends = [node for node in nodes if isinstance(node, ast.expr) and _end(node) == self._span[1::2]]
        return next((node for node in ends if (node.lineno, node.col_offset) == self._span[::2]), None)

    def is_always_reached(self) -> bool:
        """Whether each condition and loop before the line, or in a loop around it, is free of the data."""
        outermost = [each for each in self._around if isinstance(each, ast.For | ast.While)] or self._around[
            -1:
        ]
        last = max((_end(each)[0] or 0 for each in outermost), default=0)
        nodes = (node for each in self.statements for node in ast.walk(each))
        tests = {test for node in nodes for test in _tests_of(node) if test.lineno <= last}
        return bool(last) and all(map(self.is_known, tests))

    def is_always_none(self, node: ast.expr) -> bool:
        return _is_dotted(node) and self._value(node) is None and self.is_known(node)

    def has_fixed_keys(self, node: ast.expr) -> bool:
        """As a shape has, and a local dict or list that is written out, whatever it holds."""
        match node:
            case ast.Attribute(x, "shape") | ast.Call(ast.Attribute(x, "size"), []):
                return self.is_certain_tensor(x)
            case ast.Name(name) if made := list(assigned_to(name, self.statements)):
                is_own = name not in _arguments(self._frame) and not self._may_change(node, grows=True)
                return is_own and all(map(self._is_written_out, made))
        is_plain = _is_dotted(node) and isinstance(self._value(node), (tuple, *_CHANGEABLE))
        return is_plain and self.is_known(node)

    def _is_written_out(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Dict):
            return all(key and self.is_known(key) for key in node.keys)
        if isinstance(node, ast.List | ast.Tuple):
            return all(isinstance(each, ast.Name | ast.Call | ast.BinOp) for each in node.elts)
        return isinstance(node, ast.ListComp)

    def _is_setting(self, node: ast.Name | ast.Attribute) -> bool:
        root = ast.unparse(node).partition(".")[0]
        is_own = root == "self" and isinstance(node, ast.Attribute)
        if not is_own and (root in _arguments(self._frame) or root in self._frame.f_code.co_freevars):
            return False
        is_rooted = is_own or isinstance(node, ast.Name) or self.is_known(ast.Name(root))
        return is_rooted and not self._may_change(node) and super()._is_setting(node)

    def _may_change(self, node: ast.Name | ast.Attribute, grows: bool = False) -> bool:
        """Whether another function sets it, or it is a container that is used for more than to read it.

        One that `grows` may also be appended to, since every branch and loop is known.
        """
        name, scope = last_name(node), self.statements
        is_local = isinstance(node, ast.Name) and name in self._frame.f_locals
        is_changeable = isinstance(held := self._value(node), _CHANGEABLE)
        if not is_local:
            functions = [
                each for each in statements_in(_file(self._frame)) if isinstance(each, ast.FunctionDef)
            ]
            built = [part for each in functions if each.name == "__init__" for part in ast.walk(each)]
            if is_changeable and _is_shared(node, type(held), built):
                return True
            later = [ast.Expr(each) for each in built if isinstance(each, ast.Lambda)]
            scope = [*later, *(each for each in functions if each.name != "__init__")]
        for user in (each for statement in scope for each in ast.walk(statement)):
            for part in ast.iter_child_nodes(user):
                if isinstance(part, ast.Constant) and part.value == name and isinstance(user, ast.Call):
                    return True  # as in `setattr`
                if type(part) is not type(node) or last_name(part) != name:
                    continue
                if isinstance(getattr(part, "ctx", None), ast.Store):
                    if not (is_local and isinstance(user, ast.Assign | ast.For | ast.comprehension)):
                        return True
                elif is_changeable and not (_only_reads(user) or (grows and last_name(user) == "append")):
                    return True
        return False


def _is_shared(node: ast.Name | ast.Attribute, kind: type, built: list[ast.AST]) -> bool:
    """Whether the constructors, whose nodes are `built`, may leave that container under a second name."""
    called = {each.func for each in built if isinstance(each, ast.Call)}
    made: dict[ast.AST, ast.expr] = {}
    for user in built:  # a statement comes before its parts
        match user:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                made.update(zip(targets, values))
            case ast.Assign([target], value) | ast.AnnAssign(target, value=ast.expr() as value):
                made[target] = value
        for part in ast.iter_child_nodes(user):
            if type(part) is not type(node) or last_name(part) != last_name(node):
                continue
            is_written_out = isinstance(made.get(part), ast.Dict | ast.List | ast.DictComp | ast.ListComp)
            is_new = is_written_out or last_name(getattr(made.get(part), "func", None)) == kind.__name__
            if not (is_new or _only_reads(user) or isinstance(user, ast.Subscript) or user in called):
                return True
    return False


def _only_reads(user: ast.AST) -> bool:
    if isinstance(user, ast.Call):
        return last_name(user.func) in ("len", "enumerate", "zip")
    if isinstance(user, ast.Subscript):
        return isinstance(user.ctx, ast.Load)
    return isinstance(user, ast.For | ast.comprehension | ast.Compare)


def _tests_of(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions that decide what `node` runs."""
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Match(test) | ast.For(iter=test):
            yield test
        case ast.comprehension(iter=source, ifs=tests):
            yield from (source, *tests)
        case ast.BoolOp(values=tests):
            yield from tests[:-1]
        case ast.Try(body):  # any of it may raise
            yield from (
                each for statement in body for each in ast.walk(statement) if isinstance(each, ast.expr)
            )


def _is_dotted(node: ast.expr) -> bool:
    return bool(re.fullmatch(r"[\w.]+", ast.unparse(node)))


def _arguments(frame: FrameType) -> tuple[str, ...]:
    return frame.f_code.co_varnames[: frame.f_code.co_argcount + frame.f_code.co_kwonlyargcount]


def _end(node: ast.expr | ast.stmt) -> tuple[int | None, int | None]:
    return node.end_lineno, node.end_col_offset


def _file(frame: FrameType) -> str:
    return frame.f_code.co_filename
