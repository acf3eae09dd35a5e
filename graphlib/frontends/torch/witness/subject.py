"""A traced module as a function from arrays to arrays."""

from __future__ import annotations

import ast
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cached_property
from io import StringIO
from math import prod
from typing import Any

import numpy
import torch
from torch import nn

from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.frontends.torch import compat, histories
from modelviz.graphlib.frontends.torch.faults.torch_errors import with_its_type
from modelviz.graphlib.frontends.torch.forward_signature import Signature, returned
from modelviz.graphlib.frontends.torch.restoring import Original
from modelviz.graphlib.frontends.torch.tensors import torch_dtype
from modelviz.graphlib.frontends.torch.trace.data import Call, Trace
from modelviz.graphlib.frontends.torch.training.authors import (
    Authors,
    is_own_attribute,
    is_pytorchs,
    methods_of,
)
from modelviz.graphlib.frontends.torch.triangles import triangle_of
from modelviz.graphlib.frontends.torch.typed_tensors import with_typed_tensors
from modelviz.graphlib.frontends.torch.weightless import place_of, unnoticed, without_a_gpu
from modelviz.graphlib.frontends.torch.witness import roles
from modelviz.graphlib.frontends.torch.witness.edits import edits_of
from modelviz.graphlib.frontends.torch.witness.ends import EndsRecording
from modelviz.graphlib.frontends.torch.witness.recording import Recording, Unfollowable, WritesIntoAWeight
from modelviz.graphlib.frontends.torch.witness.weights import LARGE, PERIODS, Weights
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.ir.tape import Array, Edit, Elements, Event, Setup, Shape, Site, Tape, Work
from modelviz.graphlib.shapes.tensor import Tensor

_MOST_REAL_WEIGHTS = 50_000_000
"""A model that writes into its weights gets ones that don't overlap, if it has no more than these."""
_COINS = (
    *((random, name) for name in ("random", "uniform")),
    *((numpy.random, name) for name in ("rand", "random", "uniform", "binomial")),
)


class ModuleSubject:
    def __init__(
        self,
        module: nn.Module,
        signature: Signature,
        templates: Mapping[str, Tensor],
        trace: Trace,
        lock: Any,
    ) -> None:
        """`lock` keeps other threads from tracing."""
        self.templates: Mapping[str, Tensor] = templates
        inputs = [call.outputs[0].shape for call in trace.calls if call.kind == "input"]
        self.shapes: Mapping[str, Shape] = dict(zip(templates, inputs))
        self.output_shapes: Sequence[Shape] = [value.shape for _, value in trace.outputs]
        self._module, self._signature, self._trace, self._lock = module, signature, trace, lock
        self._original, self._authors = Original(module), Authors()
        owners = (each for each in module.modules() if not is_pytorchs(each))
        self.has_users_code = is_pytorchs(module) or any(map(self._authors.wrote_class_of, owners))
        kinds = (base for each in module.modules() for base in type(each).__mro__)
        self.class_names: frozenset[str] | None = frozenset(kind.__name__ for kind in kinds)
        self._is_causal: dict[int, bool] = {}

    @cached_property
    def _weights(self) -> Weights:
        return Weights(self._module)

    @cached_property
    def work(self) -> Work:
        multiply_adds = activations = calls = 0
        for call in (each for node in self._trace.calls for each in node.invocations):
            role = roles.role_of(call.stem, (None, None), {})
            made = sum(prod(value.shape) for value in call.outputs) * (role != "move")
            shapes = [value.shape for value in call.values]
            activations, calls = activations + made, calls + 1
            if role == "convolution" and len(shapes) > 1:
                multiply_adds += made * prod(shapes[1][1:])
            elif call.name == "recurrent_layer":
                multiply_adds += prod(shapes[0][:-1]) * sum(w.numel() for w in call.module.parameters())
            elif role in ("product", "attention") and shapes and shapes[0]:
                is_short = call.name == "linear" and prod(shapes[1]) > LARGE
                inner = shapes[1][-2] * 2 if role == "attention" and len(shapes[1]) > 1 else shapes[0][-1]
                multiply_adds += made * (
                    min(inner, PERIODS[-1]) if is_short or call.name == "addmm" else inner
                )
        return Work(multiply_adds, activations, calls)

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            guarded(),
            self._lock,
            unnoticed(),
            collector_paused(),
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
        ):
            yield

    def has_weights_at_zero(self) -> bool:
        weights = (w for name, w in self._module.named_parameters() if w.requires_grad and "bias" not in name)
        return sum(not nn.parameter.is_lazy(w) and histories.starts_at_zero(w) for w in weights) > 1

    # Runs

    def run(self, inputs: Mapping[str, Elements], setup: Setup) -> Tape:
        if any(isinstance(each, torch.jit.ScriptModule) for each in self._module.modules()):
            return Tape(failure="it holds TorchScript")
        kind = EndsRecording if setup.only_ends else Recording
        recording = kind(self._weights, setup, int(4 * self.work.calls) + 1000)
        random.seed(setup.seed)
        numpy.random.seed(setup.seed)
        torch.default_generator.manual_seed(setup.seed)
        must_run_again = False
        with self._original.restored(recording.made):
            try:
                self._record(recording, inputs)
            except Unfollowable as stop:
                recording.tape.failure = str(stop)
                must_run_again = isinstance(stop, WritesIntoAWeight) and self._weights.may_overlap
            except (Exception, SystemExit) as error:  # the model's own code, on values that we made up
                recording.tape.failure = f"it stopped with {with_its_type(error)}"
            recording.release_tensors()
        if must_run_again and sum(w.numel() for w in self._module.parameters()) <= _MOST_REAL_WEIGHTS:
            self._weights.stop_overlapping()
            return self.run(inputs, setup)
        if not setup.only_ends:
            self._locate_stored_tensors(recording)
            self._mark_what_means_causal(recording)
        return recording.tape

    def _record(self, recording: Recording, inputs: Mapping[str, Elements]) -> None:
        tensors = {}
        for name, elements in inputs.items():
            tensors[name] = x = torch.tensor(elements).to(torch_dtype(self.templates[name].dtype))
            array = Array(tuple(x.shape), x.is_floating_point(), name=name, inputs=frozenset([name]))
            array.is_signal = name not in recording.setup.masks
            recording.add(x, array)
        args, kwargs = self._signature.arguments(tensors)
        module, method = self._module, self._signature.method
        recording.top, recording.modules = sys._getframe(), (module,)
        needs_gradients = bool(recording.setup.watched) or self._trace.has_hidden_uses
        with _intercepted(recording), torch.set_grad_enabled(needs_gradients):
            with recording:
                module.eval()
                result = (module if method == "forward" else getattr(module, method))(*args, **kwargs)
            outputs = [recording.own(x) for _, x in returned(result)]
            recording.tape.outputs = list(map(recording.array_of, outputs))
            if recording.setup.watched:
                recording.go_back_from(outputs)

    def _locate_stored_tensors(self, recording: Recording) -> None:
        for array, x in recording.stored:
            module, name, _ = self._weights.owners.get(id(x), (None, "", None))
            if module is not None and is_pytorchs(module):
                array.made_at = place_of(module)
            elif module is not None and (array.starts_at_zero or not array.is_signal):
                array.made_at = self._authors.set_at(module, name)

    def _mark_what_means_causal(self, recording: Recording) -> None:
        left_out = [name for name in self._signature.names if name not in self.templates]
        takes_tokens = any(
            event.role == "lookup" and event.inputs[0].inputs for event in recording.tape.events
        )
        lacks_a_mask = not takes_tokens and any("mask" in name or "bias" in name for name in left_out)
        for event in recording.tape.events:
            if event.role in ("attention", "softmax") or event.span > 1:
                owner = next((each for each in event.place.modules if not is_pytorchs(each)), None)
                event.means_causal |= (
                    not lacks_a_mask and owner is not None and self._says_it_is_causal(owner)
                )

    def _says_it_is_causal(self, module: nn.Module) -> bool:
        """By a flag, by its class's name, or by a triangular mask that it keeps and has forgotten."""
        if id(module) not in self._is_causal:
            flags = [flag for name, flag in vars(module).items() if name in ("causal", "is_causal")]
            name = type(module).__name__.lower()
            has_the_name = name.startswith("causal") and name.endswith(
                ("attention", "attn", "conv", "conv1d")
            )
            self._is_causal[id(module)] = (
                all(flag is True for flag in flags) if flags else has_the_name or _has_an_idle_mask(module)
            )
        return self._is_causal[id(module)]

    # Events

    def edits(self, event: Event) -> Iterable[Edit]:
        return edits_of(event) if event.lines and event.inputs else ()

    def site(self, event: Event) -> Site:
        modules = event.place.modules
        made_at = place_of(modules[0]) if is_pytorchs(modules[0]) else None
        location = event.lines[0] if event.lines else made_at
        owner = next((module for module in modules if not is_pytorchs(module)), None)
        is_users = owner is None or self._authors.wrote_class_of(owner)
        node = next((node for module in modules if (node := self._node_in(module, event))), None)
        return Site(node.id if node else None, location, is_users, made_at)

    def _node_in(self, module: nn.Module, event: Event) -> Call | None:
        calls = self._calls_by_module.get(id(module), [])
        here = [call for call in calls if call.is_layer or (call.location,) == event.lines[:1]]
        exact = (call for call in here if (call.location, *call.callers) == event.lines)
        named = [call for call in exact if call.is_layer or call.kind == event.name]
        return next(iter(named or here), None)

    @cached_property
    def _calls_by_module(self) -> dict[int, list[Call]]:
        calls: dict[int, list[Call]] = {}
        for call in self._trace.calls:
            if call.modules and call.kind != "parameter":
                calls.setdefault(id(call.modules[0]), []).append(call)
        return calls


def _has_an_idle_mask(module: nn.Module) -> bool:
    masks = [name for name, x in module._buffers.items() if x is not None and triangle_of(x)]
    methods = (
        [method.tree for method in methods_of(module) if method.tree.name != "__init__"] if masks else []
    )
    nodes = [node for tree in methods for node in ast.walk(tree)]
    return bool(nodes) and not any(is_own_attribute(node, name) for node in nodes for name in masks)


@contextmanager
def _intercepted(recording: Recording) -> Iterator[None]:
    def call(real: object, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        outer, module = (recording.modules, recording.outer_lines, recording.top), compat.uncompiled(module)
        recording.modules = (module, *recording.modules)
        recording.outer_lines, recording.top = recording.users_lines(), sys._getframe()
        if compat.is_still_lazy(module):
            with compat.DisableTorchFunction():
                compat.materialise(module, args, kwargs)
            recording.weights.meet(recording.modules[-1])
        try:
            return compat.call_with_hooks(module, *args, **kwargs)
        finally:
            recording.modules, recording.outer_lines, recording.top = outer

    def toss(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        recording.note("random", "coin", [])
        return real(*args, **kwargs)

    thread = threading.get_ident()
    with Patches(lambda: threading.get_ident() == thread) as patches:
        compat.without_the_compiler(patches)
        without_a_gpu(patches)
        with_typed_tensors(patches)
        patches.wrap(nn.Module, "__call__", call)
        for holder, name in _COINS:
            patches.wrap(holder, name, toss)
        yield
