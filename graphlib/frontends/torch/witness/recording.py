"""Stands between a module and PyTorch during a real run: it swaps the weights, and writes the tape."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import numpy
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.torch import compat, histories, source_lines
from modelviz.graphlib.frontends.torch.compat import storage_of
from modelviz.graphlib.frontends.torch.tensors import (
    CPU,
    MOVES,
    is_in_place,
    leaves,
    mapped,
    moved_dtype,
    name_of,
    names,
    tensors_in,
)
from modelviz.graphlib.frontends.torch.witness import roles
from modelviz.graphlib.frontends.torch.witness.weights import LARGE, Pools, Weights, as_initialised
from modelviz.graphlib.ir.tape import Array, Event, Role, Setup, Tape

_HALVES = torch.float16, torch.bfloat16
_IGNORED = names("backward register_hook retain_grad record_stream grad=")
_ABOUT_THE_TENSOR = names("shape size dim ndim dtype numel len is_floating_point")
_UNFILLED = names("empty empty_like new_empty empty_strided")
_PLAIN = int, float, numpy.generic, numpy.ndarray
_LARGEST_CONSTANT = 2**22
_MOST_ELEMENTS = 2 * 10**8
"""Of all that one run makes. The estimate beforehand is far too low for a model that resizes its input."""


class Unfollowable(BaseException):
    """Ends a run, whatever exceptions the model catches."""


class WritesIntoAWeight(Unfollowable):
    """An overlapping weight can't be written into."""


class Place(NamedTuple):
    modules: tuple[nn.Module, ...]
    """Those that were running, from the inside out."""
    arguments: tuple[Any, dict[str, Any]]
    """With an `Array` for each tensor."""


class Recording(TorchFunctionMode):
    def __init__(self, weights: Weights, setup: Setup, most_calls: int) -> None:
        super().__init__()
        self.tape = Tape()
        self.setup = setup
        self.top: FrameType | None = None
        """The frame that calls the module that is running."""
        self.outer_lines: tuple[Location, ...] = ()
        """The user's lines that led to it, from the inside out."""
        self.modules: tuple[nn.Module, ...] = ()
        self.made: list[weakref.ref[torch.Tensor]] = []
        self.leaves: dict[str, torch.Tensor] = {}
        """What gets each weight's gradient."""
        self.watched: list[tuple[Event, list[torch.Tensor], list[torch.Tensor]]] = []
        self.stored: list[tuple[Array, torch.Tensor]] = []
        """The module's own tensors that the run has used."""
        self.weights, self._pools, self._most_calls = weights, Pools(), most_calls
        self._calls = self._elements = 0
        self._has_read = False
        self._arrays: dict[int, tuple[weakref.ref[torch.Tensor], Array, int]] = {}
        """For each tensor of the run: itself, what it holds, and how many events had passed when it came to."""
        self._stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._sharing: dict[int, list[Array]] = {}
        """The arrays whose elements still lie in each storage."""
        self._writes: dict[int, tuple[Array, torch.Tensor]] = {}
        self._borrowed: dict[int, torch.Tensor] = {}

    def release_tensors(self) -> None:
        for holder in self._arrays, self._stand_ins, self._sharing, self._writes, self.leaves:
            holder.clear()
        self.watched.clear()
        self._pools, self.top = Pools(), None

    # Tensors

    def add(self, x: torch.Tensor, array: Array) -> Array:
        is_plain = x.layout == torch.strided and not (x.is_nested or x.is_meta or x.is_quantized)
        if is_plain and (array.inputs or x.numel() <= (LARGE if array.is_learned else _LARGEST_CONSTANT)):
            kept = x.detach().float() if x.dtype in _HALVES else x.detach()
            array.elements = kept.resolve_conj().resolve_neg().numpy()
            self._sharing.setdefault(storage_of(kept), []).append(array)
        self.tape.has_half_precision |= x.dtype in _HALVES
        self.made.append(weakref.ref(x))
        self._arrays[id(x)] = self.made[-1], array, len(self.tape.events)
        return array

    def own(self, x: torch.Tensor) -> torch.Tensor:
        """`x`, if this run made it, and else its stand-in."""
        if (entry := self._arrays.get(id(x))) and entry[0]() is x:
            return x
        if id(x) not in self._stand_ins:
            self._stand_ins[id(x)] = x, self._adopt(x)
        return self._stand_ins[id(x)][1]

    def _adopt(self, x: torch.Tensor) -> torch.Tensor:
        if compat.is_wrapped(x):
            raise Unfollowable("it uses a transform of torch.func")
        is_held = id(x) in self.weights.owners or (
            isinstance(x, nn.Parameter) and storage_of(x) not in self._sharing  # it isn't registered
        )
        if not (is_held or x.is_meta):  # as from NumPy, or a parameter that forward has made
            copy = x.to(CPU, copy=True) if x.grad_fn else x.detach().to(CPU, copy=True)
            earlier = self._sharing.get(storage_of(x))
            array = Array(tuple(x.shape), x.is_floating_point())
            self.add(copy, replace(earlier[-1], shape=array.shape) if earlier else array)
            return copy
        stand_in = self.weights.stand_in_for(x)
        is_at_the_start = self.setup.is_at_the_start and stand_in.trains
        is_zero = is_at_the_start and histories.starts_at_zero(x)
        if is_at_the_start and self.setup.watched and not is_zero:
            stand_in = as_initialised(x, stand_in)
        tensor, name, trains, period, is_invented, is_a_mask = stand_in
        with torch.enable_grad():
            if not is_zero and (trains or tensor.numel() > LARGE):  # it is copied only if it is written into
                tensor = tensor.detach()
                self._borrowed[storage_of(tensor)] = x
            else:
                tensor = torch.zeros_like(tensor) if is_zero else tensor.clone()
            if trains and self.setup.watched:
                self.leaves[name or f"#{len(self.leaves)}"] = tensor.requires_grad_()
            tensor = self._pools.view(tensor, x.shape) if period else tensor
        is_learned = trains and not is_a_mask
        is_signal = is_learned or (isinstance(x, nn.Parameter) and histories.is_lost(x)) or bool(period)
        array = Array(
            tuple(x.shape),
            x.is_floating_point(),
            name=name,
            is_learned=is_learned,
            trains=trains,
            is_signal=is_signal,
            is_invented=is_invented,
            starts_at_zero=is_zero,
        )
        self.stored.append((array, x))
        self.add(tensor, array)
        array.elements = None if period else array.elements
        return tensor

    def array_of(self, x: torch.Tensor) -> Array:
        """A write through one view changes the others, which become new arrays."""
        _, array, age = self._arrays[id(x)]
        written, _ = self._writes.get(storage_of(x), (None, None)) if self._writes else (None, None)
        if written and written.source and written.source.index >= age:
            event = self.note("view", "move", [array, written])
            event.lines, event.place = written.source.lines, written.source.place
            return self._give(event, x)
        return array

    # Calls

    def note(self, name: str, role: Role, inputs: list[Array], arguments: Any = ((), {})) -> Event:
        self._count_call()
        event = Event(len(self.tape.events), name, role, inputs, [], self.users_lines())
        event.place = Place(self.modules, arguments)
        self.tape.events.append(event)
        return event

    def _count_call(self) -> None:
        self._calls += 1
        if self._calls > self._most_calls:
            raise Unfollowable(f"it makes over {self._most_calls:,} calls")

    def _count_elements(self, role: Role, x: torch.Tensor) -> None:
        self._elements += x.numel() * (role != "move" and not self._pools.hold(x))
        if self._elements > _MOST_ELEMENTS:
            raise Unfollowable(f"it makes over {_MOST_ELEMENTS:,} numbers")

    def users_lines(self) -> tuple[Location, ...]:
        return (*source_lines.users_lines_below(self.top), *self.outer_lines)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        if name in _ABOUT_THE_TENSOR or name == "hash":
            return func(*args, **kwargs)
        if name in _IGNORED:
            return None
        args, kwargs = mapped((args, dict(kwargs)), self.own)
        if kwargs.get("device") is not None:
            kwargs["device"] = CPU
        if name in MOVES and (name != "type" or len(args) + len(kwargs) > 1):
            func, args, kwargs = torch.Tensor.to, (args[0], moved_dtype(name, args, kwargs)), {}
        try:
            return self._call(func, name, args, kwargs)
        except Exception:
            tensors = tensors_in((args, kwargs))
            tensors = [
                x for x in tensors if not x.is_floating_point()
            ] or tensors  # an id is the likeliest cause
            self.tape.failed_on = frozenset().union(*(self.array_of(x).inputs for x in tensors))
            raise

    def _call(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        stem, edit = name.removesuffix("_") if is_in_place(name) else name, self.setup.edit
        given: list[torch.Tensor] = []

        def take(x: torch.Tensor) -> Array:
            given.append(x)
            return self.array_of(x)

        skeleton = mapped((args, kwargs), take)
        role = roles.role_of(stem, args, kwargs)
        takes = given[:1] if stem in roles.TAKE_ONE_ARRAY else [] if role == "blank" else given
        inputs = [self.array_of(x) for x in takes]
        if edit and edit.event.name == stem and edit.event.lines[:1] == self.users_lines()[:1]:
            func, args, kwargs = edit.change(func, list(args), dict(kwargs))
        writes = (
            bool(given) and (is_in_place(name) or bool(kwargs.get("inplace"))) and stem != "requires_grad"
        )
        targets = given[:1] if writes else tensors_in(kwargs.get("out"))
        for target in targets:
            self._before_writing(target)
        result = self._compute(func, name, args, kwargs)
        results = targets or (given[:1] if name == "data=" else tensors_in(result))
        if not results and role != "read":
            return result
        event = self.note(stem, role, inputs, skeleton)
        roles.add_facts(event, args, kwargs)
        if self._has_read:
            event.operands = [numpy.asarray(x).tobytes() for x in leaves(skeleton) if isinstance(x, _PLAIN)]
        self._has_read |= role == "read"
        if event.index in self.setup.amplified and isinstance(result, torch.Tensor):
            results = [result := result * self.setup.gain]
        if role == "lookup" and (nudged := self.setup.nudged_token) and _is_the_input(inputs[0], nudged[0]):
            is_nudged = (given[0] == nudged[1])[..., None]
            results = [result := result + is_nudged * torch.arange(result.shape[-1]).cos().to(result.dtype)]
        if role == "lookup":
            event.number = self._blank_id(inputs[1], roles.argument(args, kwargs, 2, "padding_idx"))
            if event.number is not None and self.setup.is_at_the_start:
                results = [result := result.masked_fill((given[0] == event.number)[..., None], 0)]
        for x in results:
            array = self._give(event, x)
            if targets:
                self._writes[storage_of(x)] = array, x.detach()
        if event.index in self.setup.watched:
            self.watched.append((event, given, results))
        return result

    def _blank_id(self, table: Array, row: int | None) -> int | None:
        """The `padding_idx`, if that row starts at zero. It gets no gradient, and so stays zero."""
        if row is None or row < 0:
            return None
        weight = next((x for array, x in self.stored if array is table), None)
        return row if weight is not None and histories.row_starts_at_zero(weight, row) else None

    def _before_writing(self, target: torch.Tensor) -> None:
        if self._pools.hold(target):
            raise WritesIntoAWeight("it writes into its weights")
        if (original := self._borrowed.pop(storage_of(target), None)) is not None:
            self.weights.keep_a_copy(original)
        for array in self._sharing.pop(storage_of(target), ()):
            array.elements = None if array.elements is None else array.elements.copy()

    def _compute(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        pools = self._pools
        if name == "linear" and len(args) > 1 and pools.is_a_matrix(args[1]):
            bias = roles.argument(args, kwargs, 2, "bias")
            result = pools.product(args[0], args[1].t())
            return result if bias is None else result + bias
        is_plain = not kwargs and args and pools.is_a_matrix(args[-1]) and func.__name__ != "__rmatmul__"
        if is_plain and name in ("matmul", "mm", "addmm"):
            return pools.product(*args[-2:]) + (args[0] if name == "addmm" else 0)
        if name == "embedding" and pools.hold(args[1]):
            # PyTorch's own would first copy the whole table. Unscaled, the rows would all be of one length.
            return args[1][args[0]] * (0.7 + args[0][..., None] % 7 / 10).to(args[1].dtype)
        if name == "view" and pools.hold(args[0]):
            return args[0].reshape(*args[1:])
        result = func(*args, **kwargs)
        return result.detach().zero_() if name in _UNFILLED else result

    def _give(self, event: Event, x: torch.Tensor) -> Array:
        self._count_elements(event.role, x)
        array = Array(
            () if x.is_nested else tuple(x.shape), x.is_floating_point() or x.is_complex(), None, event
        )
        array.is_random = event.role in ("coin", "noise")
        for each in event.inputs:
            array.inputs |= each.inputs
            array.is_learned |= each.is_learned
            array.is_signal |= each.is_signal
            array.is_random |= each.is_random
            array.is_invented |= each.is_invented
        array.is_signal &= x.dtype != torch.bool
        event.outputs.append(array)
        return self.add(x, array)

    # The backward pass

    def go_back_from(self, outputs: Sequence[torch.Tensor]) -> None:
        """The loss is a weighted sum, since the plain sum of a softmax has no gradient."""
        terms = [
            (x.float() * torch.linspace(0.5, 1.5, x.numel()).view(x.shape)).sum()
            for x in outputs
            if x.requires_grad and x.is_floating_point()
        ]
        wanted = [*self.leaves.values(), *(x for _, *sides in self.watched for side in sides for x in side)]
        wanted = [x for x in wanted if x.requires_grad]
        if not (terms and wanted):
            return
        gradients = torch.autograd.grad(torch.stack(terms).sum(), wanted, allow_unused=True)
        spoiled = {
            id(x)
            for x, gradient in zip(wanted, gradients)
            if gradient is not None and not gradient.to_dense().isfinite().all()
        }
        self.tape.spoiled_weights = [name for name, x in self.leaves.items() if id(x) in spoiled]
        for event, inputs, results in self.watched:
            is_clean = spoiled.isdisjoint(map(id, results)) or not all(x.isfinite().all() for x in results)
            event.spoils_gradient = is_clean and not spoiled.isdisjoint(map(id, inputs))


def _is_the_input(ids: Array, name: str) -> bool:
    """Or a part of it. Positions, segments and another input's ids may hold the same number, and mean another thing."""
    while ids.source and ids.source.inputs and ids.source.role in ("move", "index"):
        ids = ids.source.inputs[0]
    return ids.source is None and name in ids.inputs
