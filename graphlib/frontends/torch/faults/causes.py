"""Works out why `forward` raised: because the model is wrong, or because a trace is not a real run.

The place that raised decides first. The words of an exception count only if they are PyTorch's or a library's.
"""

from __future__ import annotations

import ast
import dis
import re
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, Literal, TypeAlias

import torch

from modelviz.graphlib.base.code_owners import is_ours, is_users, only_stands_in
from modelviz.graphlib.base.errors import Unavailable
from modelviz.graphlib.base.statements import statements_at, statements_in
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.faults import torch_errors
from modelviz.graphlib.frontends.torch.tensors import call_pytorch, names
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.guard.guard import current_guard

Raiser: TypeAlias = Literal["user", "library", "pytorch", "modelviz"]

_GPU_QUESTIONS = names("is_cuda is_cpu is_available device_count get_device_capability get_device")
_TEMPLATE_QUESTIONS = names("shape size dim ndim ndimension numel dtype is_floating_point")
_PLAIN_FUNCTIONS = names("len isinstance tuple list all any min max abs type range enumerate zip")


def raiser_of(error: BaseException) -> Raiser:
    frame, offset = next(
        each for each in source_lines.raised_at(error) if not only_stands_in(each[0].f_code.co_filename)
    )
    file = frame.f_code.co_filename
    if isinstance(error, RecursionError):  # it strikes wherever the stack happens to be deepest
        return "user"
    if frame.f_code is call_pytorch.__code__:
        return "pytorch"
    if is_ours(file):
        return "modelviz"
    if is_users(file):  # a function written in C has no frame, so its errors seem to be its caller's
        is_raise = dis.opname[frame.f_code.co_code[offset]] in ("RAISE_VARARGS", "RERAISE")
        return "user" if is_raise or not isinstance(error, RuntimeError) else "library"
    return "library"


def lack_behind(error: BaseException) -> str | None:
    """What a real run has and a trace doesn't, if that is why `error` was raised."""
    if isinstance(error, Unavailable):
        return str(error)
    if (guard := current_guard()) and guard.is_behind(error):
        return "it needs something that a check holds back"
    if _tests_for_a_gpu(error):
        return "it can't run without a GPU"
    if isinstance(error, TypeError) and re.search(r"got TensorOptions\(.*device=meta", str(error)):
        return (
            "it can't run without data"  # from `torch.FloatTensor`, under a name that typed_tensors.py misses
        )
    if raiser_of(error) == "user":
        cause = error.__cause__ or error.__context__  # as in `except RuntimeError: raise ValueError(...)`
        return lack_behind(cause) if cause and cause.__traceback__ else None
    if lack := torch_errors.lack_behind(error):
        return lack
    if re.search(r"\b[Mm]eta\b|INTERNAL ASSERT", str(error)):
        return "it can't run without data"
    words = r"\bCPU\b|CUDA|GPU" if isinstance(error, NotImplementedError) else r"CUDA|NVIDIA|\bGPU"
    if not isinstance(error, AttributeError | NameError) and re.search(words, str(error)):
        return "it can't run without a GPU"
    return None


def is_raised_whatever_the_data(error: BaseException, is_certain: Callable[[torch.Tensor], bool]) -> bool:
    """Whether the user's code raised `error` under conditions on nothing but known shapes and settings."""
    frame, line = _raising_line(error)
    statements = statements_at(frame.f_code.co_filename, line)
    match statements[-1:]:
        case [ast.Assign([ast.Tuple()], ast.Attribute(x, "shape") | ast.Call(ast.Attribute(x, "size"), []))]:
            is_known = Condition(frame, is_certain).is_certain_tensor(x)
            return (
                isinstance(error, ValueError) and is_known and not may_read_another_object(error, is_certain)
            )
    if not statements or not isinstance(statements[-1], ast.Raise | ast.Assert):
        return False
    tests = [each.test for each in statements if isinstance(each, ast.If | ast.Assert)]
    is_in_a_loop = any(isinstance(each, ast.While | ast.Try) for each in statements)
    return (
        bool(tests)
        and not is_in_a_loop
        and all(Condition(frame, is_certain).is_known(test) for test in tests)
    )


def may_read_another_object(error: BaseException, is_certain: Callable[[torch.Tensor], bool]) -> bool:
    """Whether the user's failing statement reads a variable that a block before it sets, if the data leads there."""
    places = [each for each in source_lines.raised_at(error) if is_users(each[0].f_code.co_filename)]
    at = source_lines.locate(places)
    if not (at and (around := statements_at(at.file, at.line))):
        return False
    condition = Condition(places[0][0], is_certain)
    read = {node.id for node in ast.walk(around[-1]) if isinstance(node, ast.Name)}
    for block in condition.statements:
        if isinstance(block, ast.If | ast.For | ast.While) and (block.end_lineno or 0) < (at.line or 0):
            inside = [each for each in ast.walk(block) if isinstance(each, ast.stmt)]
            sets_one = any(next(assigned_to(name, inside), None) for name in read)
            if sets_one and not condition.is_known(block.iter if isinstance(block, ast.For) else block.test):
                return True
    return False


class Condition:
    """Reads an expression in a function that has stopped, to see whether a made-up number could be part of it."""

    def __init__(self, frame: FrameType, is_certain: Callable[[torch.Tensor], bool]) -> None:
        self._frame, self._is_certain = frame, is_certain
        code = frame.f_code
        last = max(line or 0 for _, _, line in code.co_lines())
        everything = statements_in(code.co_filename)
        self.statements = [each for each in everything if code.co_firstlineno <= each.lineno <= last]
        self._following: set[str] = set()

    def is_known(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and node.attr in _TEMPLATE_QUESTIONS:
            return self.is_certain_tensor(node.value) or self.is_known(node.value)
        if isinstance(node, ast.Call):
            if getattr(node.func, "id", None) == "len" and all(map(self.is_certain_tensor, node.args)):
                return True
            is_plain = getattr(node.func, "id", None) in _PLAIN_FUNCTIONS
            is_question = getattr(node.func, "attr", None) in _TEMPLATE_QUESTIONS and self.is_known(node.func)
            return (is_plain or is_question) and all(map(self.is_known, node.args))
        if isinstance(node, ast.Attribute):
            is_module = isinstance(self._value(node.value), torch.nn.Module)
            return (is_module or self.is_known(node.value)) and self._is_setting(node)
        if isinstance(node, ast.Name):
            return self._is_setting(node)
        return all(map(self.is_known, ast.iter_child_nodes(node)))

    def is_certain_tensor(self, node: ast.AST) -> bool:
        value = self._value(node)
        return isinstance(value, torch.Tensor) and self._is_certain(value)

    def _is_setting(self, node: ast.Name | ast.Attribute) -> bool:
        text, value = ast.unparse(node), self._value(node)
        is_guessed = isinstance(value, Measured) and any(axis.doubtful for axis in value.axes)
        if is_guessed or isinstance(value, torch.Tensor):
            return False
        assigned = list(assigned_to(text, self.statements))
        if assigned and text not in self._following:
            self._following.add(text)
            is_known = all(map(self.is_known, assigned))
            self._following.remove(text)
            return is_known
        is_argument = isinstance(node, ast.Name) and node.id in self._frame.f_locals
        return not assigned and (not is_argument or isinstance(value, str | None))

    def _value(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            return self._frame.f_locals.get(node.id, self._frame.f_globals.get(node.id))
        return getattr(self._value(node.value), node.attr, None) if isinstance(node, ast.Attribute) else node


def _tests_for_a_gpu(error: BaseException) -> bool:
    """Whether the `assert`, or the `if` that leads to the `raise`, asks which device there is."""
    frame, line = _raising_line(error)
    file = frame.f_code.co_filename
    *outer, last = statements_at(file, line) or [ast.Pass()]
    if isinstance(last, ast.Assert):
        return _is_about_a_gpu(last.test, file, set())
    if not isinstance(last, ast.Raise):
        return False
    tests = [each.test for each in outer if isinstance(each, ast.If)][-1:]
    for owner in statements_in(file):
        body = getattr(owner, "body", [])
        if last in body[1:] and isinstance(before := body[body.index(last) - 1], ast.If):
            tests += [before.test] if isinstance(before.body[-1], ast.Return) else []  # the GPU's way out
    return any(_is_about_a_gpu(test, file, set()) for test in tests)


def _is_about_a_gpu(node: ast.AST | None, file: str, following: set[str]) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and node.value.partition(":")[0] in ("cuda", "cpu")
    if isinstance(node, ast.Call) and last_name(node.func) == "isinstance":
        return bool(re.search(r"\bcuda\.\w+Tensor\b", ast.unparse(node)))
    if isinstance(node, ast.Call) and last_name(node.func) not in ("all", "any", "device", "startswith"):
        return _is_about_a_gpu(node.func, file, following)  # not its arguments: `x.to("cuda")` asks nothing
    name = last_name(node)
    if name in _GPU_QUESTIONS:
        return True
    if name is None:
        inside = ast.iter_child_nodes(node) if node else ()
        return any(_is_about_a_gpu(each, file, following) for each in inside)
    if name in following:
        return False
    following.add(name)
    statements = statements_in(file)
    meanings = list(assigned_to(ast.unparse(node or ast.Pass()), statements))
    for function in statements:
        if isinstance(function, ast.FunctionDef) and function.name == name:
            meanings += [
                each.value for each in ast.walk(function) if isinstance(each, ast.Return) and each.value
            ]
    return any(_is_about_a_gpu(each, file, following) for each in meanings)


def last_name(node: ast.AST | None) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def assigned_to(text: str, statements: Sequence[ast.stmt]) -> Iterator[ast.expr]:
    """The expressions that `statements` give to the variable or attribute that `text` spells."""
    for each in statements:
        targets = each.targets if isinstance(each, ast.Assign) else [getattr(each, "target", None)]
        value = each.iter if isinstance(each, ast.For) else getattr(each, "value", None)
        parts = (part for target in targets if target for part in ast.walk(target))
        if value and any(
            isinstance(getattr(p, "ctx", None), ast.Store) and ast.unparse(p) == text for p in parts
        ):
            yield value


def _raising_line(error: BaseException) -> tuple[FrameType, int]:
    entry = error.__traceback__
    assert entry
    while entry.tb_next:
        entry = entry.tb_next
    return entry.tb_frame, entry.tb_lineno
