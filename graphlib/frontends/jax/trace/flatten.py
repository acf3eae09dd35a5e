"""Makes one list of calls from a jaxpr and those nested in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Literal, jaxprs_in_params

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.frontends.jax.trace import frames
from modelviz.graphlib.frontends.jax.trace.data import Block, Call, Equation, Note, Value
from modelviz.graphlib.frontends.jax.trace.recorder import SCOPE

_INLINED = {
    **dict.fromkeys(("jit", "pjit", "remat2", "checkpoint"), "jaxpr"),
    **dict.fromkeys(("closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
_MOST_COPIES = 512


class _Place(NamedTuple):
    blocks: tuple[Block, ...] = ()
    lines: tuple[Location, ...] = ()
    call: Call | None = None
    """The one that takes every equation here."""


class _Helpers:
    """In a model that has no modules, each call of one of the author's functions is a block."""

    def __init__(self) -> None:
        self._open: list[tuple[object, object, Note]] = []
        """Each with its call site, and the line that it began with."""
        self._last: object = None

    def around(self, stack: frames.Frames) -> list[Note]:
        own = [each for each in reversed(stack) if frames.is_authors(each[0].co_filename)]
        depth = 0
        for at, (code, _) in enumerate(own):
            if at and code.co_name.isidentifier():
                site, is_there = (own[:at], code), depth < len(self._open)
                begins_again = is_there and self._open[depth][1] == own != self._last
                if not is_there or self._open[depth][0] != site or begins_again:
                    lines = frames.lines_in(reversed(own[:at]))
                    self._open[depth:] = [(site, own, Note(code.co_name, is_block=True, lines=lines))]
                depth += 1
        self._last = own
        del self._open[depth:]
        return [note for _, _, note in self._open]


class Flattener:
    def __init__(self, notes: Sequence[Note] = (), opens_all: bool = True) -> None:
        """Without `opens_all`, a loop over time and a branch stay one equation each, which can be run."""
        self.calls: list[Call] = []
        self._notes, self._opens_all = notes, opens_all
        self._is_plain = not any(note.module for note in notes)
        self._has_author: dict[int, bool] = {}

    def walk(self, closed: Any, arguments: Sequence[Value], place: _Place = _Place()) -> list[Value]:  # noqa: B008
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values = dict(zip(jaxpr.invars, arguments))
        values |= {name: Value(name.aval, constant=each) for name, each in zip(jaxpr.constvars, constants)}
        blocks: list[tuple[Note, Block]] = []
        last: tuple[object, Call] | None = None
        helpers = _Helpers()

        def read(atom: Any) -> Value:
            return Value(atom.aval, constant=atom.val) if isinstance(atom, Literal) else values[atom]

        for eqn in jaxpr.eqns:
            inputs, name, call = list(map(read, eqn.invars)), eqn.primitive.name, place.call
            if call is None:
                notes, stack = self._notes_of(eqn), _frames_of(eqn)
                layer = next((each for each in notes if not each.is_block), None)
                own = [each for each in notes if each.is_block]
                if self._is_plain:
                    own = helpers.around(stack)
                same = sum(note is before for note, (before, _) in zip(own, blocks))
                blocks[same:] = [(note, Block(note.kind, note.name, note.lines)) for note in own[same:]]
                here = _Place(
                    (*place.blocks, *(block for note, block in blocks if not note.is_outermost)),
                    layer.lines if layer else (*frames.lines_in(stack), *place.lines),
                )
                if not layer and (results := self._opened(eqn, inputs, here)) is not None:
                    values.update(zip(eqn.outvars, results))
                    last = None
                    continue
                inner = next(
                    (at for at, (code, _) in enumerate(stack) if frames.is_authors(code.co_filename)), None
                )
                called = layer.kind if layer else frames.called_in(stack[:inner]) or _name_of(eqn)
                key = layer or (called, stack[inner:] if inner is not None else None, here.blocks)
                if last is None or last[0] != key:
                    last = key, self._call(called, here, layer)
                call = last[1]
                call.has_custom_gradient |= name.startswith("custom_") and self._is_authors(eqn)
            call.has_a_rule_of_its_own |= name.startswith("custom_")
            if name in _INLINED:
                results = self.within(call, eqn.params[_INLINED[name]], inputs)
            else:
                results = _add(
                    call, name, eqn.params, inputs, [each.aval for each in eqn.outvars], eqn.primitive
                )
            values.update(zip(eqn.outvars, results))
        return list(map(read, jaxpr.outvars))

    def within(self, call: Call, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        """Walks a jaxpr all of whose equations are `call`'s."""
        return self.walk(closed, arguments, _Place(call=call))

    def finish(self, ends: Sequence[Value]) -> list[Call]:
        """Works out what each call takes and gives."""
        calls, read = list[Call](), set(ends)
        for call in reversed(self.calls):
            made = [value for each in call.equations for value in each.outputs]
            if not any(each.is_data or each.is_learned or each in read for each in made):
                continue  # such as the constants that Linen's `scan` leaves behind when it tries its body
            calls.append(call)
            given = (value for each in call.equations for value in each.inputs)
            outer = [
                value for value in dict.fromkeys(given) if not value.source or value.source.call is not call
            ]
            call.inputs = [
                each for each in outer if not each.is_key and (each.constant is None or each.aval.shape)
            ]
            read.update(outer)
        for call in calls:
            own = call.marked("out") or call.equations[-1].outputs
            others = (value for each in call.equations for value in each.outputs if value in read)
            is_split = call.note or call.equations[-1].name in ("split", "top_k")
            call.outputs = [
                each for each in dict.fromkeys((*(own if is_split else ()), *others)) if not each.is_key
            ]
            call.outputs = call.outputs or [each for each in own if not each.is_key]
        return calls[::-1]

    def _call(self, name: str, place: _Place, note: Note | None = None) -> Call:
        self.calls.append(Call(name, place.blocks, place.lines, note))
        return self.calls[-1]

    def _notes_of(self, eqn: Any) -> list[Note]:
        names = (each.name for each in eqn.source_info.name_stack.stack)
        numbers = dict.fromkeys(int(name[len(SCOPE) :]) for name in names if name.startswith(SCOPE))
        return [self._notes[number] for number in numbers]

    def _outermost_notes(self, jaxpr: Any) -> Iterator[Note]:
        for eqn in jaxpr.eqns:
            inner = (note for each in jaxprs_in_params(eqn.params) for note in self._outermost_notes(each))
            yield from self._notes_of(eqn)[:1] or inner

    def _is_authors(self, eqn: Any) -> bool:
        """Whether the jaxprs in it have lines of the author's, or layers."""
        for jaxpr in jaxprs_in_params(eqn.params):
            if id(jaxpr) not in self._has_author:
                self._has_author[id(jaxpr)] = any(
                    self._notes_of(each)
                    or any(frames.is_authors(code.co_filename) for code, _ in _frames_of(each))
                    or self._is_authors(each)
                    for each in jaxpr.eqns
                )
            if self._has_author[id(jaxpr)]:
                return True
        return False

    # Transforms

    def _opened(self, eqn: Any, inputs: list[Value], place: _Place) -> Sequence[Value] | None:
        """The results of an equation that holds the author's code, which is then walked. None for any other."""
        name, params = eqn.primitive.name, eqn.params
        if name.startswith("custom_") or not self._is_authors(eqn):
            return None
        if name in _INLINED:
            return self.walk(params[_INLINED[name]], inputs, place)
        avals = [each.aval for each in eqn.outvars]
        if name == "scan":
            fixed, carried = params["num_consts"], params["num_consts"] + params["num_carry"]
            parts = inputs[:fixed], inputs[fixed:carried], inputs[carried:]
            is_short = isinstance(params["length"], int) and 0 < params["length"] <= _MOST_COPIES
            if is_short and any(each.leaf and each.leaf.role == "weight" for each in parts[2]):
                return self._layers(params, *parts, avals, place)
            return self._loop("scan", params["jaxpr"], params["length"], *parts, avals, place)
        if name == "while":
            first, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            parts = inputs[first:fixed], inputs[fixed:], []
            return self._loop("while_loop", params["body_jaxpr"], "?", *parts, avals, place, inputs[:first])
        if name == "cond" and self._opens_all:
            results = []
            for at, branch in enumerate(params["branches"]):
                block = Block("cond", f"branch_{at}", place.lines, choice=inputs[0])
                results += self.walk(branch, inputs[1:], place._replace(blocks=(*place.blocks, block)))
            return _add(self._call("cond", place), "either", {}, [inputs[0], *results], avals)
        return None

    def _layers(
        self,
        params: Mapping[str, Any],
        fixed: list[Value],
        carry: list[Value],
        stacked: list[Value],
        avals: Sequence[Any],
        place: _Place,
    ) -> Sequence[Value]:
        """A scan over stacked weights is so many copies of a block."""
        length, count = params["length"], len(carry)
        inner = [note for note in self._outermost_notes(params["jaxpr"]) if note.module]
        module = inner[0] if inner and inner[0].is_block and len(set(inner)) == 1 else Note("scan")
        whole, steps = Block(module.kind, module.name, place.lines, repeat=length), {}
        for at in range(length)[:: -1 if params["reverse"] else 1]:
            inside = place._replace(blocks=(*place.blocks, whole, Block(module.kind, str(at))))
            results = self.walk(
                params["jaxpr"], [*fixed, *carry, *(self._slice(x, at, inside) for x in stacked)], inside
            )
            carry, steps[at] = results[:count], results[count:]
        columns = zip(*(steps[at] for at in range(length)))
        return [
            *carry,
            *(
                _add(self._call("stack", place), "stack", {"axis": 0}, *each)[0]
                for each in zip(columns, zip(avals[count:]))
            ),
        ]

    def _slice(self, stacked: Value, at: int, place: _Place) -> Value:
        aval, leaf = _one_of(stacked), stacked.leaf
        if leaf is None or leaf.role == "input":
            return _add(self._call("getitem", place), "pick", {"at": at}, [stacked], [aval])[0]
        part = leaf._replace(name=f"{leaf.name}[{at}]", array=aval, made_by=None, part_of=(leaf, at))
        return Value(aval, leaf=part, is_data=stacked.is_data, is_learned=stacked.is_learned)

    def _loop(
        self,
        kind: str,
        body: Any,
        turns: Any,
        fixed: list[Value],
        carry: list[Value],
        stacked: list[Value],
        avals: Sequence[Any],
        place: _Place,
        tested: Sequence[Value] = (),
    ) -> Sequence[Value] | None:
        """The body stands once, between a call that gives it one step and a call that gathers all the steps."""
        if not self._opens_all:
            return None
        inside = place._replace(blocks=(*place.blocks, Block(kind, kind, place.lines, turns=turns)))
        start = [
            _add(self._call("step", inside), name, {}, [x], [aval])[0]
            for name, x, aval in (
                *(("carry", x, x.aval) for x in carry),
                *(("step", x, _one_of(x)) for x in stacked),
            )
        ]
        results = self.walk(body, [*fixed, *start], inside)
        return _add(
            self._call("all_steps", inside), "steps", {"carried": len(carry)}, [*results, *tested], avals
        )


def _add(
    call: Call,
    name: str,
    params: Mapping[str, Any],
    inputs: Sequence[Value],
    avals: Sequence[Any],
    primitive: Any = None,
) -> list[Value]:
    equation = Equation(name, params, inputs, call, primitive)
    each_from = (
        [[x] for x in inputs] if name == "mark" and params["side"] != "made up" else [inputs] * len(avals)
    )
    equation.outputs = outputs = [
        Value(
            aval, equation, is_data=any(x.is_data for x in given), is_learned=any(x.is_learned for x in given)
        )
        for aval, given in zip(avals, each_from)
    ]
    call.equations.append(equation)
    return outputs


def _one_of(stacked: Value) -> Any:
    return jax.ShapeDtypeStruct(stacked.aval.shape[1:], stacked.aval.dtype)


def _frames_of(eqn: Any) -> frames.Frames:
    """JAX keeps only those since the innermost `jit`, `scan` or the like."""
    stack = eqn.source_info.traceback
    return list(zip(*stack.raw_frames())) if stack else []


def _name_of(eqn: Any) -> str:
    """That of the compiled function that it calls, if any."""
    if eqn.primitive.name not in _INLINED:
        return ""
    inner = eqn.params[_INLINED[eqn.primitive.name]]
    return str(eqn.params.get("name") or getattr(inner, "jaxpr", inner).debug_info.func_name).lstrip("_")
