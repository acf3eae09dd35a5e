"""Expands a declaration's blocks and repeats into the flat `Model`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.base.wording import counted, did_you_mean, listed, quote
from modelviz.graphlib.engine.arriving import formulas_in
from modelviz.graphlib.frontends.native.declaration import (
    Body,
    Layer,
    copy_and_output,
    nodes_in,
    output_names,
)
from modelviz.graphlib.ir.dialect import Syntax
from modelviz.graphlib.ir.model import (
    UNRESOLVED,
    Argument,
    AxisOf,
    Expectation,
    Group,
    Model,
    Node,
    Output,
    Ref,
)


class _Copies(NamedTuple):
    """What a layer with `copies` gives."""

    each: Sequence[_Produced]


_Produced: TypeAlias = Ref | _Copies | list[tuple[str | None, Argument]]
"""A node, or a block's outputs with their names."""


_STOOD_IN_FOR = ("bad-option", "missing-option")
"""After these an option is unknown rather than guessed, so the rest of the layer is still judged."""


class _Place(NamedTuple):
    """What the layers of one use of a body inherit."""

    prefix: str = ""
    group: str | None = None
    twin_prefix: str | None = None
    shared: tuple[str, ...] = ()
    """The ids that the block whose parameters these are may have."""
    sharer: Layer | None = None
    trainable: bool = True
    allow: frozenset[str] = frozenset()
    param_dtype: str | None = None
    sizes: Mapping[str, AxisOf] = {}
    """The names that stand for sizes that arrive."""


def expand(root: Body, settings: Model) -> Model:
    """`settings`, with the nodes of `root`."""
    if root.nodes > limits.NODES:
        message = (
            f"the model has {root.nodes:,} nodes once repeats are expanded; the limit is {limits.NODES:,}"
        )
        raise Malformed(
            "limit", message, max(root.layers, key=nodes_in).location, "check it with a smaller repeat"
        )
    expansion = _Expansion(settings.dialect.syntax)
    known = expansion.body(root, (), _Place())
    outputs = []
    for ref, name, location in root.outputs:
        found = expansion.find_all(known, ref, location)
        outputs += [
            Output(argument, f"{name}.{index}" if name and len(found) > 1 else name, location)
            for index, argument in enumerate(found)
            if isinstance(argument, Ref)
        ]
    expansion.link_shares()
    return settings._replace(
        nodes=expansion.nodes,
        outputs=outputs,
        groups=expansion.groups,
        expectations=expansion.expectations,
        diagnostics=[*settings.diagnostics, *expansion.problems.values()],
    )


def _axis_of(argument: Argument, axis: int) -> AxisOf:
    return AxisOf(argument if isinstance(argument, Ref) else UNRESOLVED, axis)


def _read_by(written: object, place: _Place) -> Mapping[str, AxisOf]:
    """The sizes that the formulas in `written` need."""
    if not place.sizes:
        return place.sizes
    names = sorted({name for formula in formulas_in(written) for name in formula.names})
    return {name: place.sizes[name] for name in names if name in place.sizes}


class _Expansion:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self.nodes: list[Node] = []
        self.groups: dict[str, Group] = {}
        self.expectations: list[Expectation] = []
        self.problems: dict[object, Diagnostic] = {}
        self._positions: dict[str, int] = {}
        self._output_names: dict[int, list[str | None]] = {}
        """By the identity of a block, which the root keeps alive."""
        self._sharing: dict[int, tuple[tuple[str, ...], Layer]] = {}

    def body(self, body: Body, arguments: Sequence[Argument], place: _Place) -> dict[str, _Produced]:
        """What each name in `body` stands for."""
        known: dict[str, _Produced] = {}
        if place.sizes or any(formal.binds for formal in body.inputs):
            place = place._replace(sizes=self._bound(body, arguments, place))
        for formal, argument in zip(body.inputs, arguments):
            known[formal.name] = (
                argument if isinstance(argument, Ref) and not argument.output else [(None, argument)]
            )
            if formal.pattern and isinstance(argument, Ref):
                subject = f"the input {formal.name} of {place.group}"
                sizes = _read_by(formal.pattern, place)
                self.expectations.append(
                    Expectation(argument, formal.pattern, formal.location, subject, sizes)
                )
        for layer in body.layers:
            at, here = layer.location, place
            inputs = tuple([each for given in layer.inputs for each in self.find_all(known, given, at)])
            if layer.sizes:
                found = {name: (self._find(known, of.ref, at), of.axis) for name, of in layer.sizes.items()}
                sizes = {name: _axis_of(argument, axis) for name, (argument, axis) in found.items()}
                here = place._replace(sizes={**place.sizes, **sizes})
            known[layer.name] = (self._copies if layer.copies else self._layer)(layer, inputs, here)
        return known

    def _bound(self, body: Body, arguments: Sequence[Argument], place: _Place) -> dict[str, AxisOf]:
        """A name that stands in several templates is read from the value that is made first."""
        passed = body.inherits.union(*(formula.names for formula in formulas_in(arguments)))
        self._positions.update((self.nodes[at].id, at) for at in range(len(self._positions), len(self.nodes)))
        axes = [
            (name, _axis_of(argument, axis)._replace(is_checked=True))
            for formal, argument in zip(body.inputs, arguments)
            for name, axis in formal.binds.items()
        ]
        axes.sort(key=lambda pair: self._positions.get(pair[1].ref.node, len(self.nodes)))
        return {name: place.sizes[name] for name in passed & place.sizes.keys()} | dict(reversed(axes))

    def _copies(self, layer: Layer, inputs: tuple[Argument, ...], place: _Place) -> _Copies:
        id = place.prefix + layer.name
        more = layer.label, layer.description, layer.copies
        self.groups[id] = Group(
            id, layer.name, layer.what.kind, place.group, None, False, layer.location, *more
        )
        owners = tuple(f"{owner}/{layer.name}" for owner in place.shared)
        if target := layer.shares:
            owners = (target[1:],) if target.startswith("/") else (place.prefix + target, target)
            place = place._replace(sharer=layer)
        twins = place.twin_prefix and f"{place.twin_prefix}{layer.name}/"
        inner = place._replace(prefix=f"{id}/", group=id, twin_prefix=twins, shared=owners)
        one = layer._replace(copies=None, shares=None, label=None, description=None)
        return _Copies(
            [self._layer(one._replace(name=str(i)), inputs, inner) for i in range(layer.copies or 0)]
        )

    def _outputs(self, block: Body, known: dict[str, _Produced]) -> _Produced:
        if id(block) not in self._output_names:
            self._output_names[id(block)] = output_names(block)
        outputs: list[tuple[str | None, Argument]] = []
        for name, (ref, _, at) in zip(self._output_names[id(block)], block.outputs):
            found = self.find_all(known, ref, at)
            if len(found) > 1 and len(block.outputs) == 1:
                return _Copies([[(None, argument)] for argument in found])
            outputs += zip([name, *[None] * len(found)], found)
        return outputs or [(None, UNRESOLVED)]

    def find_all(
        self, known: dict[str, _Produced], argument: Argument, at: Location | None
    ) -> list[Argument]:
        """What `argument` stands for: one value, or one for each copy of a layer with `copies`."""
        if not isinstance(argument, Ref):
            return [argument]
        if type(copies := known.get(argument.node)) is Ref and not argument.output:
            return [copies]
        if not isinstance(copies, _Copies):
            return [self._find(known, argument, at)]
        picked, output = copy_and_output(argument)
        count = len(copies.each)
        if picked is not None and not -count <= picked < count:
            hint = f"it has {counted(count, 'copy', 'copies')}, and they count from 0"
            self._report("unknown-reference", f"{argument.node} has no copy {picked}", None, hint, at)
            return [UNRESOLVED]
        chosen, ref = copies.each if picked is None else [copies.each[picked]], Ref(argument.node, output)
        return [found for each in chosen for found in self.find_all({ref.node: each}, ref, at)]

    def _find(self, known: dict[str, _Produced], argument: Argument, at: Location | None) -> Argument:
        if not isinstance(argument, Ref):
            return argument
        produced = known.get(argument.node, UNRESOLVED)
        if isinstance(produced, _Copies):
            return self.find_all(known, argument, at)[0]
        if isinstance(produced, Ref):
            return Ref(produced.node, argument.output) if argument.output else produced
        for index, (name, value) in enumerate(produced):
            if argument.output in (index, index - len(produced), str(index), name):
                return value
        if len(produced) == 1 and isinstance(only := produced[0][1], Ref) and not only.output:
            return Ref(only.node, argument.output)
        names = [name or str(index) for index, (name, _) in enumerate(produced)]
        hint = did_you_mean(str(argument.output), names) or f"its outputs are: {listed(names) or 'none'}"
        self._report(
            "unknown-reference", f"{argument.node} has no output {quote(argument.output)}", None, hint, at
        )
        return UNRESOLVED

    def _layer(self, layer: Layer, inputs: tuple[Argument, ...], place: _Place) -> _Produced:
        id = place.prefix + layer.name
        twin = None if place.twin_prefix is None else place.twin_prefix + layer.name
        shared = tuple(f"{owner}/{layer.name}" for owner in place.shared) if place.shared else ()
        if layer.shares:
            target = layer.shares
            shared = (target[1:],) if target.startswith("/") else (place.prefix + target, target)
            place = place._replace(sharer=layer)
        first = len(self.nodes)
        if layer.repeat is None:
            produced = self._once(layer, layer.name, inputs, id, twin, shared, place.group, place)
        else:
            self.groups[id] = Group(
                id, layer.name, layer.what.kind, place.group, layer.repeat, False, layer.location
            )
            produced = [(None, inputs[0] if inputs else UNRESOLVED)]
            for copy in range(layer.repeat):
                owners = (*(f"{owner}/{copy}" for owner in shared[:2]), *shared[-2:]) if shared else ()
                produced = self._once(
                    layer, str(copy), inputs, f"{id}/{copy}", f"{twin or id}/0", owners, id, place
                )
                if inputs:
                    inputs = (self._find({"": produced}, UNRESOLVED, layer.location), *inputs[1:])
        for problem in layer.problems:
            if problem.severity == "warning" and problem.code in place.allow | layer.allow:
                continue
            node = self.nodes[first].id if len(self.nodes) > first else None
            from_var = problem.code in _STOOD_IN_FOR and problem.origin_location
            key = problem.code, from_var or (problem.location, problem.message.partition(", got")[0])
            self.problems.setdefault(key, problem._replace(node=node))
        for index, pattern in enumerate(layer.expect):
            at = (layer.locate and layer.locate("expect")) or layer.location
            if isinstance(ref := self._find({layer.name: produced}, Ref(layer.name, index), at), Ref):
                subject = "the output" if ref.node == id else f"the output of {id}"
                self.expectations.append(Expectation(ref, pattern, at, subject, _read_by(pattern, place)))
        return produced

    def _once(
        self,
        layer: Layer,
        name: str,
        inputs: tuple[Argument, ...],
        id: str,
        twin: str | None,
        shared: tuple[str, ...],
        group: str | None,
        place: _Place,
    ) -> _Produced:
        what = layer.what
        trainable = place.trainable and layer.trainable
        allow = place.allow | layer.allow if layer.allow else place.allow
        dtype = layer.param_dtype or place.param_dtype
        if isinstance(what, Body):
            words = layer.label or what.label, layer.description or what.description
            self.groups[id] = Group(id, name, what.kind, group, None, what.opaque, layer.location, *words)
            inner = _Place(f"{id}/", id, twin and f"{twin}/", shared, place.sharer, trainable, allow, dtype)
            known = self.body(what, self._fitted(layer, what, inputs), inner._replace(sizes=place.sizes))
            return self._outputs(what, known)
        if dtype:
            what = what.made_of({**vars(what), "param_dtype": dtype})
        if shared and place.sharer:
            self._sharing[len(self.nodes)] = shared, place.sharer
        has_error = bool(layer.problems) and any(
            problem.severity == "error" and problem.code not in _STOOD_IN_FOR for problem in layer.problems
        )
        self.nodes.append(
            Node(
                id,
                what,
                inputs,
                group,
                twin,
                None,
                layer.location,
                layer.locate,
                trainable,
                allow,
                has_error,
                source_of=layer.source_of,
                label=layer.label,
                description=layer.description,
                sizes=place.sizes and _read_by((vars(what), inputs), place),
            )
        )
        return Ref(id)

    def _fitted(self, layer: Layer, block: Body, inputs: tuple[Argument, ...]) -> Sequence[Argument]:
        formals = block.inputs
        if len(inputs) == len(formals) and None not in inputs:
            return inputs
        padded = (*inputs, *[None] * (len(formals) - len(inputs)))
        if len(inputs) <= len(formals) and all(a is not None or f.optional for a, f in zip(padded, formals)):
            return padded
        if not layer.problems:
            names = [formal.name for formal in formals]
            given = sum(argument is not None for argument in inputs)
            message = f"{block.kind} takes {counted(len(formals), 'input')} ({', '.join(names)}), got {given}"
            hint = f"say which layers feed {layer.name}, as in {self._syntax.inputs(*names)}"
            self._report("input-count", message, None, hint, layer.location)
        return [UNRESOLVED] * len(formals)

    def _report(
        self, code: str, message: str, node: str | None, help: str | None, at: Location | None
    ) -> None:
        self.problems.setdefault((at, code), Diagnostic("error", code, message, node, help, at))

    def link_shares(self) -> None:
        """Point each node that shares at the node that owns the parameters."""
        positions = {node.id: position for position, node in enumerate(self.nodes)}
        if len(positions) < len(self.nodes):
            twice = next(node for position, node in enumerate(self.nodes) if positions[node.id] != position)
            message = f"two nodes have the id {quote(twice.id)}"
            raise Malformed(
                "duplicate-name", message, twice.location, "rename the layer that has / in its name"
            )
        targets: dict[int, int] = {}
        for position, (candidates, layer) in self._sharing.items():
            node = self.nodes[position]
            found = [positions[id] for id in (*candidates, f"{candidates[0]}/0") if id in positions]
            target = next((each for each in found if each != position), None)
            at = (layer.locate and layer.locate("shares")) or layer.location
            kinds = set() if target is None else {node.op.kind, self.nodes[target].op.kind}
            if target is None:
                hint = did_you_mean(
                    layer.shares or "", (id for id in (*positions, *self.groups) if id != node.id)
                )
                message = f"shares: there is no other layer {quote(candidates[-1])}"
                self._report("unknown-reference", message, node.id, hint, at)
            elif (
                len(kinds) > 1
                and kinds != {"dense", "embedding"}
                and not (node.has_error or self.nodes[target].has_error)
            ):
                message = f"{node.op.kind} can't share the parameters of {self.nodes[target].op.kind}"
                hint = "only layers of one op can share, or a dense and an embedding"
                self._report("shared-shape", message, node.id, hint, at)
            else:
                targets[position] = target
        owners: dict[int, int] = {}
        for position in targets:
            chain: dict[int, None] = {}
            while position in targets and position not in owners and position not in chain:
                chain[position] = None
                position = targets[position]
            owners.update(dict.fromkeys(chain, owners.get(position, position)))
        for position, owner in owners.items():
            if owner != position:
                source = self.nodes[owner]
                node = self.nodes[position]
                self.nodes[position] = node._replace(
                    shares=source.id, trainable=node.trainable and source.trainable
                )
