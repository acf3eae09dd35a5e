"""Writes a trace: which node is being made, in which module, from which values."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from modelviz.graphlib.base.code_owners import is_ours, is_users
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.statements import is_in_an_endless_loop
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.emit import labels
from modelviz.graphlib.frontends.torch.faults import causes, recovery, torch_errors
from modelviz.graphlib.frontends.torch.faults.bugs import WE_FAILED, our_bug
from modelviz.graphlib.frontends.torch.tensors import blank, dtype_name, is_in_place, mapped, torch_dtype
from modelviz.graphlib.frontends.torch.trace.changes import Change, Inserting
from modelviz.graphlib.frontends.torch.trace.counting import MOST_CALLS, RECORDED_AT_FIRST, TooLong
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Finding, Place, Trace, Value, Weight
from modelviz.graphlib.frontends.torch.trace.data_guesses import Guesses
from modelviz.graphlib.frontends.torch.trace.escapes import Escapes
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import SizeLog
from modelviz.graphlib.frontends.torch.trace.tensor_table import Values
from modelviz.graphlib.frontends.torch.weightless import place_of
from modelviz.graphlib.shapes.tensor import tensor as template


class Enough(BaseException):
    """Ends a run that was only made to be compared with another, at its first new error."""


class Plan(NamedTuple):
    """What is asked of one run."""

    follows_sizes: bool = False
    """The inputs have named sizes, so the events that their formulas follow from are kept."""
    most_calls: int = MOST_CALLS
    known_errors: Collection[Hashable] | None = None
    """If given, the run ends at the first error that is at none of these places."""
    change: Change | None = None
    in_eval: bool = False
    calls: int = 1
    """How often the model is called, each time on new inputs."""
    notes_every_write: bool = False
    """Storages are noted even if the user's own code writes into none, since a library's may."""
    as_jit: bool = False
    """Libraries are told that `torch.jit.trace` is running. Then they take no shortcut that reads the data."""


class Scope(NamedTuple):
    """The call of the module that is running."""

    modules: tuple[Any, ...] = ()
    """That module and those around it, from the inside out."""
    frame: FrameType | None = None
    lines: tuple[Location, ...] = ()
    """The user's lines that led to `frame`, from the inside out."""


class Recorder:
    def __init__(
        self, root: nn.Module, plan: Plan, guesses: Guesses, offers_faults: bool, records_all: bool
    ) -> None:
        self.root = root
        self.plan = plan
        self.trace = Trace(has_storages=plan.notes_every_write)
        self.sizes = SizeLog(self.trace.events if plan.follows_sizes else None, self.place)
        self.guesses = guesses
        self.paths = {id(module): path for path, module in root.named_modules()}
        self.names = {id(weight): name for name, weight in root.named_parameters()}
        buffers = {id(array): name for name, array in root.named_buffers()}
        self.values = Values(self.guesses.escaped, ChainMap(self.names, buffers))  # lazy layers add names
        self.escapes = Escapes(self.sizes, self.values.of)
        self.sizes.follow_escape = self.escapes.follow if plan.follows_sizes else None
        self.result: object = None
        """What `forward` returned. It may hold tensors in objects that we don't look into."""
        self.ids = labels.Ids(self.paths.values())
        self.top: FrameType | None = None
        """The frame that calls the model."""
        self.caller: FrameType | None = None
        """While we stand in for a function, the frame that called it. A search of the stack starts there."""
        self.group: str | None = None
        self.scope = Scope()
        self.whole: Call | None = None
        """The node of the layer that is running, if it is taken whole."""
        self.touched: set[int] = set()
        """The identities of the tensors that this layer has passed to PyTorch, if only to ask for a shape."""
        self.has_guesses = False
        """Whether any size is in doubt or in dispute."""
        self.has_faults = False
        self.departure: str | None = None
        """Something that was not done as in a real run, and so may be the cause of a later exception."""
        self.offers_faults = offers_faults
        self.offered: list[BaseException] = []
        self._has_a_bug = False
        self.calls = 0
        self.only_counts = False
        """The run is so long that it is no longer recorded. See counting.py."""
        self._records_all = records_all

    def stack(self) -> Iterator[source_lines.Place]:
        return source_lines.stack(self.top)

    @property
    def module(self) -> Any:
        return self.scope.modules[0] if self.scope.modules else None

    def users_lines(self) -> tuple[Location, ...]:
        """Those that are running, from the inside out."""
        return (*source_lines.users_lines_below(self.scope.frame or self.top, self.caller), *self.scope.lines)

    def here(self) -> Location | None:
        return source_lines.locate(self.stack()) or place_of(self.module)

    def _outside_users_code(self) -> Location | None:
        return source_lines.in_a_library(self.stack()) or place_of(self.module)

    def adapted(self, action: str, arguments: Any) -> Any:
        """The arguments of the call that is about to be made, with the change that this run tries."""
        change = self.plan.change
        if not isinstance(change, Inserting) or change.place != self.place(action):
            return arguments
        slots = count()

        def adapt(tensor: torch.Tensor) -> Any:
            value = self.values.of(tensor)
            if next(slots) != change.slot:
                return tensor
            result = change.result_for(template(value.dtype, value.shape))
            shape, dtype = (
                [size for size in result.shape or () if isinstance(size, int)],
                torch_dtype(result.dtype),
            )
            if dtype is None or len(shape) != result.rank:  # in this turn of a loop it doesn't fit
                return tensor
            meta, axes = (
                blank(shape, dtype),
                tuple(Axis(size, doubtful=value.shape_guessed) for size in shape),
            )
            self.values.bind(meta, replace(value, meta=meta, dtype=result.dtype, axes=axes, known=None))
            return meta

        return mapped(arguments, adapt)

    def place(self, action: str) -> Place:
        frame = self.caller or sys._getframe(1)
        while frame.f_back and is_ours(frame.f_code.co_filename):
            frame = frame.f_back
        module = self.whole.id if self.whole else self.group or ""
        return Place(frame.f_code, frame.f_lasti, module.partition("@")[0], action)

    def note_call(self, node: Call, call: Invocation) -> None:
        call.node, call.place = node, call.place or self.place(call.name)
        node.invocations.append(call)
        if call.kwargs.get("inplace") or (is_in_place(call.name) and not node.is_layer):
            self.trace.has_storages |= bool(node.location and is_users(node.location.file))
        if self.plan.follows_sizes:
            self.trace.events.append(call)

    def add_error(self, node: Call, found: Finding) -> None:
        self.has_faults = True
        if not node.errors:
            node.failed_at = len(self.trace.events)
            node.failed_step = node.invocations[-1].place if node.is_layer and node.invocations else None
        node.findings.append(found)
        known, guesses = self.plan.known_errors, self.guesses
        if (
            known is not None
            and node.place not in known
            and not (guesses.made_up_numbers or guesses.last_branch)
        ):
            raise Enough

    def count_call(self) -> None:
        self.calls += 1
        if self.calls > self.plan.most_calls or (self.calls % 1000 == 0 and is_in_an_endless_loop(self.top)):
            raise TooLong(self.here())
        if self.calls > RECORDED_AT_FIRST and not self._records_all:
            self.only_counts = True

    def release_tensors(self) -> None:
        """The run is over. A tensor that lives on after this is held by the traced code."""
        self.top, self.scope = None, Scope()
        self.sizes.close()
        self.offered.clear()
        self.guesses.forget_frames()
        self.values.release_tensors(self.trace.has_storages)
        self.result = None

    def node_for(self, name: str, inputs: Sequence[Value]) -> Call:
        """The node that a function's call belongs to."""
        for value in inputs:
            if value.weight is None or value.source is not None:
                continue
            if self.whole is None:
                self._add_parameter(value)
            elif path := self.names.get(id(value.weight)):  # a layer may read another module's weights
                self.own(self.whole, path, value.weight)
        node = self.whole or self.add(self.ids.for_function(self.group, name), name, self.users_lines())
        node.take(inputs)
        return node

    def add(self, id: str, kind: str, lines: tuple[Location, ...]) -> Call:
        node = Call(
            id, kind, self.group, lines[0] if lines else self._outside_users_code(), labels.family_of(kind)
        )
        node.callers, node.modules = lines[1:], self.scope.modules
        node.stops_gradient = not torch.is_grad_enabled()
        self.trace.calls.append(node)
        return node

    def own(self, node: Call, name: str, array: torch.Tensor) -> None:
        """Count `array` towards `node`. A parameter that `forward` makes afresh is not trained."""
        trainable = array.requires_grad and id(array) in self.names
        node.weights.setdefault(
            id(array), Weight(name, tuple(array.shape), dtype_name(array.dtype), trainable, id(array))
        )

    def _add_parameter(self, value: Value) -> None:
        path = self.names.get(id(value.weight))
        own_id = self.ids.for_module(path or f"{self.group or 'forward'}.parameter")
        node = self.add(own_id, "parameter", self.users_lines())
        node.family, node.outputs = "weights", [value]
        self.own(node, node.id.rpartition(".")[2], value.weight)
        value.source = value.dtype_origin = value.rank_origin = node
        for axis in value.axes:
            axis.origin = node

    def offer(self, error: Exception) -> None:
        """Raise `error` in the traced code, if that stands ready to catch it."""
        if self.offers_faults and source_lines.would_catch(error, self.stack()):
            self.offered.append(error)
            raise error

    def note_if_our_bug(self, error: BaseException) -> bool:
        """The note is made at once, since the traced code may catch the exception."""
        is_meant = error in self.offered or isinstance(error, ModelvizError | MemoryError)
        if is_meant or torch_errors.lack_behind(error) or causes.raiser_of(error) != "modelviz":
            return False
        if not self._has_a_bug:
            self._has_a_bug = True
            node = self.node_for("unchecked", ())
            node.unchecked = WE_FAILED
            node.findings.append(our_bug(error)._replace(location=self.here()))
        return True

    def report(self, node: Call, found: Finding, values: Sequence[Value], arguments: Any = ()) -> None:
        """Put `found` on `node`, unless it is the echo of an earlier fault."""
        self.has_guesses = True
        if found.severity != "error":
            node.findings.append(found)
        elif isinstance(self.module, torch.jit.ScriptModule):
            node.unchecked = "TorchScript doesn't run as it would on real tensors"
        elif not recovery.is_echo(found, values, arguments):
            recovery.dispute(found)
            self.add_error(node, found)
        elif not node.findings:
            node.unchecked = recovery.UNSURE
