"""Stands in for every call of a module. Hooks wouldn't do: they can't catch what `forward` raises."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean
from modelviz.graphlib.frontends.torch import compat, source_lines
from modelviz.graphlib.frontends.torch.compat import DisableTorchFunction
from modelviz.graphlib.frontends.torch.emit import labels
from modelviz.graphlib.frontends.torch.faults import causes, explain, look_ups, slips, torch_errors
from modelviz.graphlib.frontends.torch.faults.bugs import WE_FAILED
from modelviz.graphlib.frontends.torch.faults.own_checks import wrong_kind_of_state, wrong_rank_for
from modelviz.graphlib.frontends.torch.tensors import blank, call_pytorch, mapped, tensors_in
from modelviz.graphlib.frontends.torch.trace import recurrent
from modelviz.graphlib.frontends.torch.trace.changes import Rebuilding
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Crash, Finding, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.recorder import Recorder, Scope
from modelviz.graphlib.ir.model import Group

Run = Callable[..., Any]
"""Takes a module, and then its arguments."""


class Modules:
    def __init__(self, recorder: Recorder, run: Run) -> None:
        self.recorder = recorder
        self.values = recorder.values
        self._run = run
        self.has_crashed = False
        """Whether the model's own `forward` raised, so that it has no outputs."""
        change = recorder.plan.change
        self._rebuilt = (
            {id(layer): change.rebuilt(layer) for layer in change.layers}
            if isinstance(change, Rebuilding)
            else {}
        )

    def is_direct(self, module: Any) -> bool:
        """Whether a call of its `forward` would enter it. One from inside, as `super().forward(x)`, doesn't."""
        recorder = self.recorder
        if module is recorder.module or recorder.whole or recorder.only_counts:
            return False
        return id(module) in recorder.paths and not (compat.is_active() or compat.is_still_lazy(module))

    def call(self, module: Any, args: Any, kwargs: dict[str, Any], forward: Run | None = None) -> Any:
        """`forward` is the function that was called directly, and so without hooks."""
        recorder, run = self.recorder, partial(call_pytorch, forward) if forward else self._run
        if recorder.whole is not None or recorder.only_counts or compat.is_active():
            return run(module, *args, **kwargs)
        if compat.is_still_lazy(module):
            self._materialise(module, args, kwargs)
        name = labels.class_name(module)
        path = recorder.paths.get(id(module))
        module = self._rebuilt.get(id(module), module)
        outer = recorder.group, recorder.scope, recorder.caller
        recorder.caller = sys._getframe(1)
        lines = recorder.users_lines()
        recorder.scope, recorder.caller = Scope((module, *outer[1].modules), sys._getframe(), lines), None
        try:
            is_whole = labels.is_whole(module)
            if not outer[1].modules and not is_whole:
                return self._guarded(run, module, args, kwargs, is_root=True)
            ids = recorder.ids
            own_id = ids.for_module(path) if path else ids.for_function(recorder.group, name.lower())
            if is_whole:
                return self._layer(run, module, recorder.add(own_id, name, lines), args, kwargs)
            short = own_id.removeprefix(f"{(outer[0] or '').partition('@')[0]}.")
            at = lines[0] if lines else recorder.here()
            recorder.trace.groups[own_id] = Group(
                own_id,
                short,
                name,
                outer[0],
                location=at,
                defined_in=home_of(type(module)),
                docstring=str(type(module).__doc__ or ""),
                arguments=self._arguments(module, args, kwargs) if len(args) + len(kwargs) > 1 else (),
            )
            recorder.group = own_id
            return self._guarded(run, module, args, kwargs)
        finally:
            recorder.group, recorder.scope, recorder.caller = outer
            recorder.whole = None

    def _arguments(self, module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[tuple[str, str], ...]:
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        given = (*zip(code.co_varnames[1 : code.co_argcount] if code else (), args), *kwargs.items())
        makers = ((name, self.values.maker_of(each)) for name, each in given)
        return tuple((name, maker.id) for name, maker in makers if maker)

    def _materialise(self, module: Any, args: Any, kwargs: dict[str, Any]) -> None:
        with DisableTorchFunction():
            compat.materialise(module, args, kwargs)
        self.recorder.names.update(
            {id(weight): name for name, weight in self.recorder.root.named_parameters()}
        )

    def _layer(self, run: Run, module: Any, node: Call, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        recorder.whole, recorder.touched, node.is_layer = node, set(), True
        tensors = tensors_in((args, kwargs))
        with DisableTorchFunction():
            node.description, node.plumbing = labels.describe_module(module), labels.does_nothing(module)
            for name, array in (*module.named_parameters(), *module.named_buffers()):
                if name.startswith("running_") or isinstance(array, nn.Parameter):
                    recorder.own(node, name, array)
            given = [self.values.of(x) for x in tensors]
            node.take(given)
            found = wrong_rank_for(module, given[0]) if given else None
        if found:
            recorder.report(node, found, given)
            result = tensors[0]
        elif recurrent.is_recurrent(module) and given:
            with DisableTorchFunction():
                result = self._recur(module, node, *args, **kwargs)
        else:
            result = self._guarded(run, module, args, kwargs)
        with DisableTorchFunction():
            is_seen_through = self._is_seen_through(module, node, result)
            may_pick = len(node.inputs) > 1 and self._only_picks(module, node)
            picked = [self.values.of(x) for x in tensors_in(result)] if may_pick else []
        node.description = node.description or labels.describe_steps(node)
        if len(picked) == 1 and picked[0] in node.inputs:
            node.description = f"gives input {node.inputs.index(picked[0]) + 1}"  # it may keep the others
        if is_seen_through:
            ignored = {value for x, value in zip(tensors, given) if id(x) not in recorder.touched}
            ignored -= {value for call in node.invocations for value in call.values}
            node.inputs = [value for value in node.inputs if value not in ignored]

        def give(tensor: torch.Tensor) -> torch.Tensor:
            if self.values.of(tensor).source is not node:
                if is_seen_through and self.values.of(tensor) in given:  # it is handed back as it came
                    return tensor
                tensor = self.values.alias(tensor, node)
            node.outputs.append(self.values.of(tensor))
            if node.outputs[-1].same_as:
                recorder.sizes.read(node.outputs[-1])
            return tensor

        with DisableTorchFunction():
            for value in given:
                if value.weight is not None:
                    recorder.own(node, "weight", value.weight)
            return mapped(result, give)

    def _is_seen_through(self, module: Any, node: Call, result: Any) -> bool:
        """Whether the layer computed something, and we saw all that it did with its inputs."""
        return self._is_in_sight(module, node) and any(
            self.values.of(x).source is node for x in tensors_in(result)
        )

    def _only_picks(self, module: Any, node: Call) -> bool:
        """Whether the layer touched none of its inputs, as one that takes an item from a list."""
        return self._is_in_sight(module, node) and not (node.invocations or self.recorder.touched)

    def _is_in_sight(self, module: Any, node: Call) -> bool:
        is_hidden = isinstance(module, torch.jit.ScriptModule) or recurrent.is_recurrent(module)
        return not (is_hidden or self.recorder.trace.has_hidden_uses or node.errors or node.unchecked)

    def _recur(self, rnn: Any, node: Call, input: Any, hx: Any = None) -> Any:
        is_packed = isinstance(input, PackedSequence)
        if not is_packed:
            input = self.recorder.adapted("recurrent_layer", input)
        x, weight = self.values.of(input.data if is_packed else input), self.values.of(next(rnn.parameters()))
        batch = recurrent.batch_of(self.values.of(input.batch_sizes)) if is_packed else None
        steps, *states = recurrent.results_of(rnn, x, batch)
        state = mapped(hx, self.values.of)
        samples = [Value(blank((batch.size,), torch.int64), "i64", (batch,))] if batch else []
        values = [x, *map(self.values.of, tensors_in(hx)), *samples, weight]
        call = Invocation(rnn.forward, "recurrent_layer", (x, state, *samples), {}, values, rnn)
        self.recorder.note_call(node, call)
        if fault := explain.fault_in(call) or wrong_kind_of_state(rnn, hx):
            call.has_failed = True
            is_swapped = bool(fault.clash) and (x.rank == 2 or rnn.input_size in x.shape[1:-1])
            fault = fault._replace(
                rank_guessed=fault.rank_of is x or (is_swapped and x.shape[-1] != rnn.input_size)
            )
            self.recorder.report(node, fault, [self.values.of(each) for each in tensors_in((input, hx))])
        output, *last = (blank([axis.size for axis in axes], weight.meta.dtype) for axes in (steps, *states))
        if rnn.batch_first and len(steps) == 3:  # it is computed with time first, so it isn't contiguous
            output = output.transpose(0, 1).contiguous().transpose(0, 1)
        for meta, axes in zip((output, *last), (steps, *states)):
            value = self.values.add(meta, axes, node, [x, weight])
            value.rank_guessed |= bool(fault and fault.rank_guessed)
            value.dtype_guessed = bool(fault and fault.dtype_of) and value.dtype != "f32"
            call.outputs.append(value)
        sequence = tuple.__new__(PackedSequence, (output, *input[1:])) if is_packed else output
        return sequence, tuple(last) if rnn.mode == "LSTM" else last[0]

    def _guarded(
        self, run: Run, module: Any, args: Any, kwargs: dict[str, Any], is_root: bool = False
    ) -> Any:
        """Run `module`. If it raises, report that, and let its caller go on with a guess."""
        try:
            return run(module, *args, **kwargs)
        except (ModelvizError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, Exception):
                self.recorder.offer(error)
            self.has_crashed = is_root
            with DisableTorchFunction():
                return self._crash(
                    error, tensors_in((args, kwargs)), isinstance(module, nn.MultiheadAttention)
                )

    def _crash(self, error: BaseException, tensors: list[torch.Tensor], gives_two: bool) -> Any:
        recorder = self.recorder
        given = [self.values.of(x) for x in tensors]
        latest = [value for call in recorder.trace.calls[-1:] for value in call.outputs[:1]]
        node = recorder.node_for("forward", given if recorder.whole else latest or given)
        at = source_lines.locate(source_lines.raised_at(error)) if not recorder.whole else None
        if at is None or not source_lines.is_users(at.file):
            at = source_lines.locate([*source_lines.raised_at(error), *recorder.stack()]) or node.location
        if not recorder.whole:
            lines = (*source_lines.users_lines(source_lines.raised_at(error)), *recorder.users_lines())
            node.location, node.callers = at, lines[1:]
        was_offered = any(each in recorder.offered for each in (error, error.__context__))
        lack = causes.lack_behind(error)
        recorder.trace.crashes.append(Crash(at, recorder.guesses.last_branch, was_offered, node, lack))
        recorder.has_guesses = True
        self._judge_crash(error, node, at, latest)
        meta = blank(given[0].shape, given[0].meta.dtype) if given else blank((1,), torch.float32)
        value = self.values.add(meta, [Axis(size, doubtful=True) for size in meta.shape], node, given)
        value.rank_guessed = value.dtype_guessed = True
        if not recorder.whole:
            node.outputs.append(value)
        return (meta, None) if gives_two else meta

    def _judge_crash(
        self, error: BaseException, node: Call, at: Location | None, latest: list[Value]
    ) -> None:
        """It is the model's error only if a real run would raise it too. `latest` is what the last call gave."""
        recorder, raiser = self.recorder, causes.raiser_of(error)
        text = torch_errors.with_its_type(error).removesuffix(": ")
        is_after_a_guess = recorder.guesses.made_up_numbers or any(value.shape_guessed for value in latest)
        is_certain = at is not None and self._is_certain(error, raiser, at)
        if lack := recorder.trace.crashes[-1].lack:
            node.unchecked = f"{lack}: {text}"
        elif recorder.note_if_our_bug(error):
            node.unchecked = WE_FAILED
        elif recorder.departure and not is_certain:
            node.unchecked = f"after {recorder.departure}, it stopped with {text}"
        elif (recorder.has_faults or is_after_a_guess) and not is_certain:
            node.unchecked = node.unchecked or f"after a fault or a guess at the data, it stopped with {text}"
        else:
            code = torch_errors.code_of(error) if recorder.whole or raiser == "pytorch" else "trace"
            recorder.add_error(node, Finding(code, text, _help(error), location=at, quotes_numbers=True))

    def _is_certain(self, error: BaseException, raiser: causes.Raiser, at: Location) -> bool:
        """A misspelt name, or the user's own check of a shape, raises whatever was guessed before it."""
        recorder = self.recorder
        if slips.is_an_unknown_name(error, at):
            return True
        has_stand_ins = recorder.has_faults or any(call.unchecked for call in recorder.trace.calls)
        if not (has_stand_ins or recorder.departure):
            if slips.is_a_slip(error, at):
                return not causes.may_read_another_object(error, self._is_known)
            if look_ups.fails_on_any_data(error, list(recorder.stack()), self._is_known):
                return True
        is_own_check = raiser == "user" and not recorder.has_faults
        return is_own_check and causes.is_raised_whatever_the_data(error, self._is_known)

    def _is_known(self, tensor: torch.Tensor) -> bool:
        value = self.values.of(tensor)
        return not (value.shape_guessed or value.dtype_guessed)


def _help(error: BaseException) -> str | None:
    if isinstance(error, AttributeError) and error.name:
        return did_you_mean(error.name, dir(error.obj))
    if "not tuple" in str(error) or "'tuple' object" in str(error):
        return "a layer before it gives a tuple, as RNNs and attention do: unpack it, as in y, _ = layer(x)"
    return None
