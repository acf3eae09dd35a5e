"""Stands in for every PyTorch function that the traced code calls."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy
import torch
from torch.overrides import TorchFunctionMode

from modelviz.graphlib.frontends.torch import compat, source_lines
from modelviz.graphlib.frontends.torch.emit import labels
from modelviz.graphlib.frontends.torch.faults import explain, own_checks, recovery, strides, torch_errors
from modelviz.graphlib.frontends.torch.faults.bugs import reporting_bugs
from modelviz.graphlib.frontends.torch.tensors import (
    CPU,
    FACTORIES,
    JOINS,
    META,
    MOVES,
    READS,
    blank,
    call_pytorch,
    is_in_place,
    mapped,
    moved_dtype,
    name_of,
    names,
    names_a_device,
    tensors_in,
)
from modelviz.graphlib.frontends.torch.trace import recurrent
from modelviz.graphlib.frontends.torch.trace.counting import NeedsRecording, QuickCalls
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Finding, Value
from modelviz.graphlib.frontends.torch.trace.data_guesses import (
    USUALLY_TRUE,
    adding_up,
    computation_of,
)
from modelviz.graphlib.frontends.torch.trace.evaluate import VIEWS, Outcome, Runner, constant_result
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import number_in, product_of, recipe_of_scalar
from modelviz.graphlib.frontends.torch.trace.recorder import Recorder
from modelviz.graphlib.frontends.torch.trace.wanted_gradients import MAYBE, YES, WantedGradients

_ANSWERS = {"device": CPU, "is_meta": False, "is_cpu": True, "is_cuda": False, "get_device": -1}
_IGNORED = names("backward retain_grad register_hook data= grad= requires_grad= assert_async record_stream")
_QUESTIONS = names(
    "shape size dim ndim ndimension dtype numel nelement len stride is_contiguous is_floating_point is_complex "
    "layout is_nested is_sparse element_size storage_offset untyped_storage grad_fn is_leaf "
    "base version result_type has_compatible_shallow_copy_type"
)
_DEPARTURES = {
    "backward": "backward, which is not run",
    "make_dual": "make_dual, whose tangent is not followed",
    **dict.fromkeys(
        names("is_sparse is_sparse_csr to_sparse to_sparse_csr sparse_coo_tensor sparse_csr_tensor"),
        "a sparse tensor, which is traced as a dense one",
    ),
}
_TESTS = names("__bool__ is_nonzero equal allclose contains")
_SHOWS_A_LENGTH = names("unbind tolist len size shape")
_NO_OPS = names("requires_grad_ share_memory_ detach_")
_SAME_AS: dict[str, tuple[Callable[..., Any], str, int]] = {
    "deepcopy": (torch.clone, "clone", 0),
    "coalesce": (torch.clone, "coalesce", 0),
    "array_wrap": (torch.as_tensor, "as_tensor", 1),
}
"""The function that is traced in a call's place, its name, and which argument it gets."""

Handler: TypeAlias = Callable[[Callable[..., Any], str, Any, dict[str, Any]], Any]
"""Takes a function, its name and its arguments, and gives what the traced code gets back."""

_FLAT = names("round floor ceil trunc sign floordiv floor_divide bernoulli heaviside tensor")


def _gradient(x: torch.Tensor, batch: torch.Tensor | None = None) -> torch.Tensor:
    """A tensor like the gradient of `x`, or like one for each row of `batch`."""
    return (x if batch is None else x.expand(len(batch), *x.shape)).clone()


_LOOSE_ON_META = re.compile(
    r"conv(_transpose)?\dd|(batch|layer|group)_norm|cross_entropy|nll_loss|scaled_dot_product_attention"
)


def _may_slip_through(call: Invocation, outcome: Outcome) -> bool:
    """Meta tensors don't read indices, and on the CPU attention doesn't compare its keys with its values."""
    if call.name in ("embedding", "getitem", "setitem"):
        return any(value.known is not None and value.dtype in ("i32", "i64") for value in call.values)
    if call.name == "scaled_dot_product_attention" and outcome.is_certain:
        return len({value.shape[-2:-1] for value in call.values[1:3]}) > 1
    return not outcome.is_certain and bool(_LOOSE_ON_META.fullmatch(call.name))


class Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder, runner: Runner) -> None:
        super().__init__()
        self.recorder = recorder
        self.values = recorder.values
        self.runner = runner
        self._has_gradients = False
        self._wanted = WantedGradients(recorder)
        self._quick_calls = QuickCalls(self.values)
        self._handlers: dict[str, Handler] = {
            **dict.fromkeys(_QUESTIONS, self._answer),
            **dict.fromkeys(READS | _TESTS | {"__complex__"}, self._read),
            **dict.fromkeys(MOVES, self._move),
            **dict.fromkeys(_NO_OPS, lambda func, name, args, kwargs: args[0]),
            **dict.fromkeys(_SAME_AS, self._renamed),
            "repr": lambda func, name, args, kwargs: f"tensor(..., size={tuple(args[0].shape)})",
            "data_ptr": self._address,
            "format": self._format,
            "grad": self._grad,
            "requires_grad": self._requires_grad,
            **dict.fromkeys(("split", "unbind") if recorder.plan.follows_sizes else (), self._split),
        }

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        self._handlers.clear()  # they make a cycle that holds the trace

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        recorder, log = self.recorder, self.recorder.sizes
        outer = log.is_listening, recorder.caller
        log.is_listening, recorder.caller = False, sys._getframe(1)
        try:
            return self._stand_in_for(func, args, kwargs or {})
        except Exception as error:
            if not recorder.note_if_our_bug(error):
                raise
            raise RuntimeError("modelviz failed") from error  # an operator would swallow a TypeError
        finally:
            log.is_listening, recorder.caller = outer

    def _stand_in_for(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(func)
        if name == "hash":
            return func(*args)
        self.recorder.departure = _DEPARTURES.get(name, self.recorder.departure)
        if name in _ANSWERS:
            return _ANSWERS[name]
        if name in ("requires_grad_", "requires_grad=", "detach_") and not compat.is_transformed(args[:1]):
            self._wanted.set(self.values.of(args[0]), (*args[1:], *kwargs.values(), name != "detach_")[0])
        if name in _IGNORED:
            return self._ignore(name, args)
        tensors = tensors_in((args, kwargs))
        if self.recorder.whole:
            self.recorder.touched.update(map(id, tensors))
        if compat.is_transformed(tensors):
            return self._unrecorded(func, name, args, kwargs)
        if not (tensors or name in FACTORIES or name.endswith("_window")):
            return call_pytorch(func, *args, **kwargs)
        self.recorder.count_call()
        if name in _SHOWS_A_LENGTH and self.recorder.has_guesses and not self.recorder.only_counts:
            first = self.values.of(tensors[0]).axes[:1]
            self.recorder.guesses.counted.update(axis.size for axis in first if axis.doubtful)
        result = self._handlers.get(name, self._compute)(func, name, args, kwargs)
        if kwargs.get("requires_grad"):
            for tensor in tensors_in(result):
                self._wanted.set(self.values.of(tensor), True)
        return result

    def _ignore(self, name: str, args: Any) -> None:
        self._has_gradients |= name == "backward"
        self.recorder.trace.has_hidden_uses |= name == "backward"
        if name == "data=" and self.values.of(args[0]).weight is None:
            self.values.bind(args[0], self.values.of(args[1]))
        elif name == "data=" and source_lines.is_users(self.recorder.place(name).code.co_filename):
            self.values.of(args[0]).is_filled = True

    def _grad(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is torch.autograd.grad:
            self.recorder.trace.has_hidden_uses = True
            batch = tensors_in(kwargs["grad_outputs"])[:1] if kwargs.get("is_grads_batched") else []
            return tuple(self._call(_gradient, name, (x, *batch), {}) for x in tensors_in(args[1]))
        return self._call(_gradient, name, args, {}) if self._has_gradients else None

    def _requires_grad(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if isinstance(args[0], torch.nn.Parameter):
            return func(*args)
        wanted = self._wanted.of(self.values.of(args[0]))
        if wanted == MAYBE and func(*args):
            return True
        if wanted == MAYBE and source_lines.is_users(self.recorder.place(name).code.co_filename):
            self.recorder.departure = "requires_grad of an input, which is taken to be False"
        return wanted == YES

    def _address(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Every meta tensor is at 0, but attention may ask whether `query.data_ptr() == key.data_ptr()`."""
        x = self._meta(args[0])
        return compat.storage_of(x) * 2**40 + x.storage_offset() * x.element_size()

    def _format(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        return call_pytorch(format, 1 if args[0].numel() == 1 else "tensor(...)", args[1])

    def _move(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name == "type" and len(args) + len(kwargs) == 1:
            return torch.empty(0, dtype=args[0].dtype).type()
        moved = self._compute(torch.Tensor.to, name, (args[0], moved_dtype(name, args, kwargs)), {})
        if names_a_device(name, args, kwargs) and not self.recorder.only_counts:
            self.values.of(moved).moved_to = "cpu" if name == "cpu" else "a device"
        return moved

    def _renamed(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        func, name, position = _SAME_AS[name]
        return self._compute(func, name, args[position : position + 1], kwargs)

    def _compute(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.recorder.only_counts and tensors_in((args, kwargs)):
            with suppress(NeedsRecording):
                return self._quick_calls.make(func, name, args, kwargs)
        return self._call(func, name, args, kwargs)

    def _unrecorded(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        self.recorder.trace.has_hidden_uses = True
        kwargs = {key: item for key, item in kwargs.items() if key != "device"}
        with compat.suspended():
            args, kwargs = mapped((args, kwargs), self._meta)
        if name in MOVES and name != "type":
            return args[0].to(moved_dtype(name, args, kwargs))
        if name in FACTORIES and not tensors_in(args):
            kwargs["device"] = META
        return call_pytorch(func, *args, **kwargs)

    def _meta(self, tensor: torch.Tensor) -> Any:
        return tensor if compat.is_wrapped(tensor) else self.values.of(tensor).meta

    def _answer(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        metas = args if self.recorder.only_counts else mapped(args, self._meta)
        answer = call_pytorch(func, *metas, **kwargs)
        if name == "len" and (follow := self.recorder.sizes.follow_escape) and not self.recorder.only_counts:
            frame = next(
                (each.f_back for each, _ in self.recorder.stack() if each.f_code is func.__code__), None
            )
            if frame and source_lines.is_users(frame.f_code.co_filename):
                follow(self.recorder.sizes.read(self.values.of(args[0]))[0], frame)
        if name not in ("shape", "size", "numel", "nelement") or self.recorder.only_counts:
            return answer
        shape = self.recorder.sizes.read(self.values.of(args[0]))
        if name in ("numel", "nelement"):
            answer = product_of(shape, self.recorder.sizes)
        else:
            answer = shape[(*args[1:], *kwargs.values())[0]] if isinstance(answer, int) else torch.Size(shape)
        if self.recorder.plan.follows_sizes:
            self.recorder.escapes.follow_sizes(answer)
        return answer

    def _split(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        parts = self._compute(func, name, args, kwargs)
        self.recorder.escapes.follow_parts(self._invocation(func, name, args, kwargs))
        return parts

    def _invocation(self, func: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Invocation:
        values: list[Value] = []

        def value_of(tensor: torch.Tensor) -> Value:
            values.append(self.values.of(tensor))
            return values[-1]

        if name == "lerp":  # only the order of its inputs tells their roles
            kwargs = {key: kwargs[key] for key in ("input", "end") if key in kwargs} | kwargs
        args, kwargs = mapped((args, kwargs), value_of)
        layer = self.recorder.module if self.recorder.whole else None
        return Invocation(func, name, args, kwargs, values, layer, self.recorder.place(name))

    def _read(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """`item`, `bool` and the like: the truth for a constant, and otherwise a guess."""
        recorder, call = self.recorder, self._invocation(func, name, args, kwargs)
        x = call.values[0]
        if name == "tolist":
            recorder.escapes.follow_parts(call)
        if all(value.known is not None for value in call.values):
            answer = call.run(lambda value: value.known.clone(), real=True)
            recorder.escapes.follow_constant(call.values, answer)
            return number_in(x, answer, recorder.sizes) if name == "item" else answer
        is_branch = name in _TESTS
        if name not in ("tolist", "numpy", "array", "equal", "allclose", "contains") and not x.shape_guessed:
            hollow = torch.zeros((), dtype=x.meta.dtype).expand(x.shape)
            call_pytorch(func, hollow)  # raises unless it has one element
        if is_branch or (name == "item" and x.dtype == "bool"):
            if x.source:
                x.source.is_kept = True
            likely = name in USUALLY_TRUE or bool(x.source and x.source.kind in USUALLY_TRUE)
            question = name, *map(computation_of, call.values)
            return recorder.guesses.branch(likely, recorder.stack(), None if name == "contains" else question)
        recorder.has_guesses = True
        if x.source:
            x.source.is_read = True
        if name in ("numpy", "array"):
            recorder.guesses.escaped += x.axes
        meta = x.meta if name in ("tolist", "numpy", "array") else blank((), x.meta.dtype)
        recorder.trace.work += meta.numel() // 100
        return recorder.guesses.elements(recorder.sizes, func, meta, *args[1:], **kwargs)

    def _call(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in ("getitem", "setitem"):  # so that a NumPy index is judged as a tensor is
            args = (args[0], mapped(args[1], partial(call_pytorch, torch.tensor), numpy.ndarray), *args[2:])
        args, kwargs = self.recorder.adapted(name, (args, kwargs))
        recorder, call = self.recorder, self._invocation(func, name, args, kwargs)
        if name in ("pack_padded_sequence", "pad_packed_sequence"):
            return self._pack(call)
        if name == "split" and len(args) > 1:
            with suppress(IndexError, TypeError):  # a wrong axis is reported below
                total = call.values[0].shape[call.get(2, "dim", default=0)]
                call.args = (call.args[0], adding_up(call.args[1], total), *call.args[2:])
        with torch.set_grad_enabled(False):
            outcome, found = self._judge(call)
            if not (found or outcome.unchecked or is_in_place(name) or tensors_in(outcome.result)):
                return outcome.result
        node = recorder.node_for(call.stem.strip("_"), call.values)
        recorder.note_call(node, call)
        if node is not recorder.whole:
            node.description, node.plumbing = labels.describe_call(call), labels.is_plumbing(call)
            node.stops_gradient |= name in ("detach", "data") or "_like" in name or name.startswith("new")
            node.is_flat = call.stem in _FLAT
            node.ports = tuple(getattr(type(outcome.result), "__match_args__", ()))
        with torch.set_grad_enabled(False):
            if found:
                call.has_failed = found.severity == "error"
                recorder.report(node, found._replace(location=recorder.here()), call.values, (args, kwargs))
            if outcome.unchecked or (found and found.severity == "error"):
                node.unchecked = node.unchecked or outcome.unchecked
                return self._stand_in(call, node, found, outcome.result, args)
            with reporting_bugs(node):
                warning = own_checks.squeeze_all(call) or explain.warning_for(call)
                if warning and source_lines.is_users((at := recorder.here()) and at.file):
                    node.findings.append(warning._replace(location=at))
            return self._keep(call, node, outcome, args)

    def _pack(self, call: Invocation) -> tuple[torch.Tensor, ...]:
        node = self.recorder.node_for(call.name, call.values)
        self.recorder.has_guesses = True
        parts = [
            (blank([a.size for a in axes], t), axes, known) for t, axes, known in recurrent.packing(call)
        ]
        self.recorder.note_call(node, call)
        for x, axes, known in parts:
            self._give(call, self.values.add(x, axes, node, call.values, known))
        return tuple(x for x, _, _ in parts)

    def _judge(self, call: Invocation) -> tuple[Outcome, Finding | None]:
        outcome = self.runner.run(call)
        error = outcome.error
        call.refused_for = torch_errors.refusal_of(error) if error else None
        found = explain.fault_in(call) if error or _may_slip_through(call, outcome) else None
        if error or found:
            self.recorder.offer(copy(error) if error else RuntimeError(found and found.code))
        if call.refused_for == "not-contiguous" and call.name in ("view", "view_as") and not found:
            result = call.run(lambda value: value.meta.contiguous())
            return Outcome(result), strides.not_contiguous(call, result.shape)
        return outcome, found or (torch_errors.quoted(call, error) if error else None)

    def _keep(self, call: Invocation, node: Call, outcome: Outcome, args: Sequence[Any]) -> Any:
        """Record the call's results, and give the tensors that the traced code goes on with."""
        self.recorder.has_guesses |= outcome.is_guess
        is_from_numpy = self.recorder.guesses.escaped and any(isinstance(a, numpy.ndarray) for a in args)
        real = None if is_from_numpy else constant_result(call, outcome.result)
        if is_in_place(call.name) and call.values[0].shape == call.values[0].meta.shape:
            return self._keep_write(call, node, args, real is not None)
        constants = iter(tensors_in(real))

        def keep(meta: torch.Tensor) -> torch.Tensor:
            known = next(constants, None)
            same = next((value for value in call.values if value.meta is meta), None)
            meta = meta.detach() if meta.requires_grad or (same and not is_in_place(call.name)) else meta
            is_new = not (is_from_numpy and not call.values)
            axes = [Axis(size) for size in meta.shape] if is_new else self.values.from_numpy(meta.shape)
            value = self.values.add(meta, axes, node, call.values, known)
            if known is not None and not value.axes and self.recorder.plan.follows_sizes:
                value.recipe = recipe_of_scalar(call, value, self.recorder.sizes)
            if call.name in VIEWS and args and isinstance(args[0], torch.Tensor):
                value.base = args[0]
                value.weight = call.values[0].weight if self.recorder.whole else None
            self._give(call, value)
            return meta

        result = mapped(outcome.result, keep)
        if call.values or not is_from_numpy:
            self._link_axes(call, outcome.guessed_axes if outcome.is_guess else None)
        self.recorder.trace.work += len(call.outputs) - 1
        return result

    def _keep_write(self, call: Invocation, node: Call, args: Sequence[Any], has_elements: bool) -> Any:
        """For a call in place. `has_elements` says whether it was also made on the elements of constants."""
        target = tensors_in(args)[0] if args else call.values[0].meta
        is_an_assignment = call.name == "setitem"  # which gives nothing
        is_known = all(value.known is not None for value in call.values)
        self.values.overwrite(target, node, is_known and (has_elements or is_an_assignment), node.take)
        self._give(call, self.values.of(target))
        return None if is_an_assignment else target

    def _link_axes(self, call: Invocation, by_data: Collection[tuple[int, int]] | None) -> None:
        with reporting_bugs(call.node):
            self.runner.provenance.link(call, self.recorder.has_guesses, by_data)
            if call.name in (*JOINS, "stack") and self._has_a_guessed_count(call.values):
                axes = list(call.outputs[0].axes)
                at = call.get(1, "dim", "axis", default=0)
                axes[at] = Axis(axes[at].size, call.node, doubtful=True)
                call.outputs[0].axes = tuple(axes)

    def _has_a_guessed_count(self, parts: Sequence[Value]) -> bool:
        """Whether one line made them all, in as many turns as a loop such as `for c in y.unique()` had."""
        if len(parts) not in self.recorder.guesses.counted:
            return False
        return len({part.source and part.source.location for part in parts}) == 1

    def _give(self, call: Invocation, value: Value) -> None:
        call.outputs.append(value)
        if call.node is not self.recorder.whole:
            call.node.outputs.append(value)

    def _stand_in(self, call: Invocation, node: Call, found: Finding | None, result: Any, args: Any) -> Any:
        self.recorder.has_guesses = True
        if call.name == "setitem":
            self.values.overwrite(args[0], node, False, node.take)
            return self._give(call, self.values.of(args[0]))
        result, axes, is_rank_guessed = recovery.stand_in(call, found, result)
        for index, meta in enumerate(tensors_in(result := mapped(result, torch.Tensor.detach))):
            if axes is not None and index == 0:
                own = axes
            elif is_rank_guessed or axes is not None:
                own = [Axis(size, doubtful=True) for size in meta.shape]
            else:
                own = [Axis(size) for size in meta.shape]
            value = self.values.add(meta, own, node, call.values)
            is_weighted = any(each.weight is not None for each in call.values)
            is_dtype_guessed = bool(found and found.dtype_of) and (
                meta.dtype != torch.float32 or not is_weighted
            )
            is_dtype_guessed |= axes is None and not is_weighted
            value = replace(
                value,
                rank_guessed=value.rank_guessed or is_rank_guessed,
                dtype_guessed=value.dtype_guessed or is_dtype_guessed,
            )
            self._give(call, self.values.bind(meta, value))
        if axes is None and not is_rank_guessed:
            self._link_axes(call, None)
        return result
