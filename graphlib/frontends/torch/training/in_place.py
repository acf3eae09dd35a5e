"""Finds changes in place that break the backward pass, or that alter a value which is still needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress

import torch

from modelviz.graphlib.frontends.torch.compat import storage_of
from modelviz.graphlib.frontends.torch.tensors import (
    JOINS,
    META,
    is_in_place,
    leaves,
    tensors_in,
    torch_dtype,
)
from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.frontends.torch.trace.evaluate import SHAPE_ONLY, VIEWS
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, original, warning
from modelviz.graphlib.shapes import dtypes

_NEVER_SAVE = VIEWS | {"add", "sub", "cat", "stack", "setitem", "clone", "to"}
_KEEP_THE_POSITIVE = ("relu", "leaky_relu", "elu", "celu")


def changes_in_place(traced: Traced) -> Iterator[Placed]:
    if not traced.trace.has_storages:
        return
    memory = _Memory(traced)
    spoiled: dict[Value, Invocation] = {}
    for call in traced.invocations:
        for value in map(original, call.values) if spoiled and call.name not in SHAPE_ONLY else ():
            writer = spoiled.get(value)
            if writer and writer.name != call.name and call.node in traced.alive:
                del spoiled[value]
                yield _spoils(writer, call, _is_hidden_by_a_relu(writer, call, traced))
        asks = bool(call.kwargs.get("inplace")) and not _does_nothing(call)
        is_a_write = asks or (is_in_place(call.name) and not call.node.is_layer)
        if is_a_write and call.values and traced.authors.wrote(call.node):
            if saver := memory.saver_of(call.values[0]):
                yield _breaks(call, saver)
            elif asks and call.node in traced.alive and not _is_done_again(call):
                spoiled[original(call.values[0])] = call
        memory.note(call, asks)


def _does_nothing(call: Invocation) -> bool:
    return "dropout" in call.name and not (call.kwargs.get("training") and call.kwargs.get("p"))


def _is_done_again(call: Invocation) -> bool:
    source = original(call.values[0]).source
    return call.name == "relu" and bool(source and source.kind.lower().startswith("relu"))


def _is_hidden_by_a_relu(writer: Invocation, reader: Invocation, traced: Traced) -> bool:
    """As in pix2pix: a leaky ReLU changes only the negative values, and a ReLU after the join drops those anyway."""
    if writer.stem not in _KEEP_THE_POSITIVE or (reader.name not in JOINS and reader.stem != "relu"):
        return False
    joined = [reader] if reader.name in JOINS else []
    for call in joined:
        if any(value.source is call.node for _, value in traced.trace.outputs):
            return False
        later = [each for each in traced.invocations if any(original(x) in call.outputs for x in each.values)]
        if any(each.stem != "relu" and each.name not in JOINS for each in later):
            return False
        joined += [each for each in later if each.name in JOINS]
    return True


def _instead(call: Invocation) -> str:
    if call.kwargs.get("inplace"):
        return "set inplace=False"
    if call.name == "setitem":
        return "write into a .clone() of it, or collect the parts and torch.stack them"
    sign = {"add_": "+", "sub_": "-", "mul_": "*", "div_": "/"}.get(call.name)
    return (
        f"write x = x {sign} y in place of x {sign}= y"
        if sign
        else f"use x = x.{call.stem}(...) in its place"
    )


def _breaks(call: Invocation, saver: Invocation) -> Placed:
    message = (
        f"this changes a tensor in place that {saver.node.kind} has saved for its gradient, so backward() will "
        "raise an error"
    )
    return warning(
        call.node,
        "in-place",
        message,
        _instead(call),
        (saver.node.location, f"{saver.node.kind} saves it here"),
    )


def _spoils(call: Invocation, reader: Invocation, is_harmless: bool) -> Placed:
    message = (
        f"{call.node.kind} overwrites its input, which {reader.node.kind} still needs, so a skip connection carries "
        "the changed values"
    )
    message += "; a later ReLU hides the difference" * is_harmless
    again = reader.node.location, "the input is used again here"
    return warning(
        call.node, "in-place", message, _instead(call), again, severity="note" if is_harmless else "warning"
    )


class _Memory:
    """Which calls have touched each storage, and which values would need a gradient."""

    def __init__(self, traced: Traced) -> None:
        self._alive = traced.alive
        self._same: dict[int, int] = {}
        self._calls: dict[int, list[Invocation]] = {}
        self._needs_gradient: dict[Value, bool] = {}
        self._written_with_gradient: set[int] = set()
        self._untracked: set[Value] = set()
        """Views through `.data`, whose changes autograd doesn't see."""
        self._saved: dict[Hashable, frozenset[int]] = {}

    def _storage(self, value: Value) -> int:
        return self._same.get(value.storage, value.storage)

    def needs_gradient(self, value: Value) -> bool:
        value = original(value)
        if value.weight is not None:
            return bool(value.weight.requires_grad)
        return self._needs_gradient.get(value, self._storage(value) in self._written_with_gradient)

    def note(self, call: Invocation, overwrites: bool) -> None:
        flows = not call.node.stops_gradient and any(map(self.needs_gradient, call.values))
        is_a_view = call.stem in VIEWS or is_in_place(call.name)
        for output in call.outputs:
            self._needs_gradient[output] = flows and output.dtype in dtypes.INEXACT
            if overwrites:
                self._same[output.storage] = self._storage(call.values[0])
            if call.name == "data" or (is_a_view and call.values[0] in self._untracked):
                self._untracked.add(output)
            if flows and is_in_place(call.name):
                self._written_with_gradient.add(self._storage(output))
        if flows and call.stem not in _NEVER_SAVE and call.node in self._alive:
            for value in (*call.values, *call.outputs):
                self._calls.setdefault(self._storage(value), []).append(call)

    def saver_of(self, target: Value) -> Invocation | None:
        """An earlier call whose backward pass needs the elements of `target`."""
        storage = self._storage(target)
        for call in () if target in self._untracked else self._calls.pop(storage, ()):
            values = [*call.values, *call.outputs]
            if any(self._storage(values[at]) == storage for at in self._saved_by(call) if at < len(values)):
                return call
        return None

    def _saved_by(self, call: Invocation) -> frozenset[int]:
        """Asks autograd which of the call's tensors it keeps, counting the inputs and then the outputs."""
        needs = [self.needs_gradient(value) for value in call.values]
        layouts = [
            (
                value.dtype,
                sorted(range(value.rank), key=value.strides.__getitem__),
                value.strides[-1:] == (1,),
            )
            for value in call.values
        ]
        options = [each for each in leaves((call.args, call.kwargs)) if isinstance(each, bool | str | float)]
        key = call.function, repr((needs, layouts, options))
        if key not in self._saved:
            self._saved[key] = frozenset()
            with suppress(Exception):  # some calls can't run without data
                self._saved[key] = _ask_autograd(call, needs)
        return self._saved[key]


def _ask_autograd(call: Invocation, needs: list[bool]) -> frozenset[int]:
    saved: list[torch.Tensor] = []
    tensors: dict[Value, torch.Tensor] = {}
    with torch.enable_grad():
        for value, need in zip(call.values, needs):
            dtype = torch_dtype(value.dtype)
            leaf = torch.empty_strided(
                value.shape, value.strides, dtype=dtype, device=META, requires_grad=need
            )
            tensors.setdefault(
                value, leaf.clone() if is_in_place(call.name) or call.kwargs.get("inplace") else leaf
            )
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda nothing: nothing):
            results = tensors_in(call.run(tensors.__getitem__))
    kept = set(map(storage_of, saved))
    return frozenset(
        at for at, x in enumerate([*map(tensors.__getitem__, call.values), *results]) if storage_of(x) in kept
    )
