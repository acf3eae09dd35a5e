"""Reads the `layers` of a model file, and the blocks that they use."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import BadValue, Malformed
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.engine.arriving import formulas_in
from modelviz.graphlib.frontends.native.declaration import (
    Body,
    Formal,
    Layer,
    Namer,
    body,
    both_ways,
    takes_inputs,
    words_in,
)
from modelviz.graphlib.frontends.native.file.order import in_order
from modelviz.graphlib.frontends.native.file.references import References
from modelviz.graphlib.frontends.native.file.variables import open_scope
from modelviz.graphlib.frontends.native.file.yaml_tree import Map, Seq
from modelviz.graphlib.frontends.native.op_lookup import find_op, suggest_op
from modelviz.graphlib.frontends.native.read_options import (
    COMMON_KEYS,
    bad_option,
    read_op,
    unjudged,
    unknown_option,
    with_layer_keys,
)
from modelviz.graphlib.ir.model import Output, Ref
from modelviz.graphlib.ir.op import WORD_KEYS, Op, fields_of, signature_of
from modelviz.graphlib.ir.options.var_scope import Scope
from modelviz.graphlib.ir.registry import RESERVED
from modelviz.graphlib.ops import Dense, Linear
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import Formula
from modelviz.graphlib.shapes.parse_template import read_flag, read_pattern
from modelviz.graphlib.shapes.policies.policy import Policy
from modelviz.graphlib.shapes.tensor import REST

BLOCK_KEYS = ("vars", "inputs", "layers", "outputs", "opaque", "label", "description")
_NOT_OPTIONS = COMMON_KEYS | {"op", "name", "inputs", "description"}
_MAY_BE_OPTIONS = frozenset({*WORD_KEYS, "copies"})
"""Keys of a layer, unless its op or block has an option of that name."""


class BodyReader:
    def __init__(
        self, blocks: Mapping[str, Any], scope: Scope, policy: Policy, size_names: Collection[str]
    ) -> None:
        self.problems: dict[Diagnostic, None] = {}
        """Faults that belong to no layer."""
        self._blocks = blocks
        self._model_scope = scope
        self._policy = policy
        self._size_names = size_names
        self._open: list[str] = []
        self._bodies: dict[str, dict[str, Body]] = {}
        self._ops: dict[object, Op] = {}
        self._suggested: dict[str, str] = {}
        self._reread = 0

    def read(
        self, kind: str, owner: Map, scope: Scope, formals: Sequence[Formal], sources: Sequence[Layer]
    ) -> Body:
        """The body under `owner`. A block has `formals`, and the model has `sources`."""
        entries = owner.get("layers")
        if not isinstance(entries, Seq):
            message = f"{kind} has no layers" if entries is None else "layers must be a list"
            raise Malformed(
                "bad-structure", message, owner.near("layers"), "list them under layers, each after '- '"
            )
        given: list[Formal | Layer] = [*formals, *sources]
        inputs = [each.name for each in given]
        written = [entry.get("name") if isinstance(entry, Map) else None for entry in entries]
        namer = Namer((*inputs, *(name for name in written if isinstance(name, str))))
        drafts = [
            self._layer(entry, entries.locate(index), scope, namer) for index, entry in enumerate(entries)
        ]
        references = References(
            (*inputs, *(layer.name for layer in drafts)), scope, bool(self._open), self._size_names
        )
        seen: dict[str, Location | None] = {each.name: each.location for each in given}
        layers, ordered = list(sources), True
        previous = tuple(map(Ref, inputs))
        for entry, layer in zip(entries, drafts):
            problems = list(layer.problems)
            if isinstance(entry, Map) and entry.get("inputs") is not None:
                arguments = references.inputs(entry, layer.what, problems)
                ordered = ordered and all(
                    not isinstance(a, Ref) or not a.node or a.node in seen for a in arguments
                )
            else:
                arguments = previous if takes_inputs(layer.what) else ()
                problems += _implicit_inputs(layer, previous) if len(previous) > 1 else ()
            name = layer.name
            if name in seen:
                problems.append(_duplicate_name(name, entry.near("name"), seen[name]))
                name = references.names[name] = namer.next(name, first=2)
            seen[name] = layer.location
            layers.append(
                Layer(name, layer.what, arguments, layer.location, layer.locate, problems or (), *layer[6:])
            )
            previous = (Ref(name),)
        layers = layers if ordered else in_order(layers)
        problems = []
        outputs = [Output(Ref(layers[-1].name))] if entries else [Output(ref) for ref in previous]
        if owner.get("outputs") is not None:
            outputs = references.outputs(owner, problems)
        self.problems.update(dict.fromkeys(problems))
        return body(kind, formals, layers, outputs)

    def _layer(self, entry: Any, at: Location, scope: Scope, namer: Namer) -> Layer:
        """One layer, without its inputs."""
        if not isinstance(entry, Map):
            what, problems = self._what(entry, {}, scope, at, None)
            return Layer(namer.next(what.kind), what, (), at, None, problems)
        options = {key: value for key, value in entry.items() if key not in _NOT_OPTIONS}
        words: dict[str, Any] = {}
        keys: dict[str, Any] = entry
        if not _MAY_BE_OPTIONS.isdisjoint(entry):
            taken = self._options_of(entry.get("op"), scope) if "label" in entry or "copies" in entry else ()
            words, keys = words_in(entry, taken), dict(entry)
            if "copies" in keys and "copies" in taken:
                options["copies"] = keys.pop("copies")
            if "label" in words or options.get("label", "") is None:
                del options["label"]
        what, problems = self._what(entry.get("op"), options, scope, at, entry)
        if entry.faulty:
            what = unjudged(what.kind, "one of its keys comes twice")
        name = entry.get("name")
        if name is not None and not (isinstance(name, str) and name):
            problems.append(
                Diagnostic("error", "bad-structure", "a name must be text", location=entry.near("name"))
            )
            name = None
        name = namer.next(what.kind) if name is None else str(name)
        source_of = partial(scope.source_of, entry) if scope.values else None
        layer = Layer(name, what, (), at, entry.locate, problems, source_of=source_of, written=entry, **words)
        return layer if COMMON_KEYS.isdisjoint(entry) else with_layer_keys(layer, keys, scope, entry.near)

    def _options_of(self, name: object, scope: Scope) -> Collection[str]:
        """The names of a block's vars, or of an op's options."""
        if not isinstance(name, str):
            return ()
        if name in scope.values and name not in self._blocks and self._means_the_var(name, scope):
            name = str(scope.values[name])
        if name in self._blocks:
            return _vars_of(self._blocks[name]).keys() - {"description"}
        return fields_of(cls) if (cls := find_op(name)) else ()

    def _what(
        self, name: Any, options: dict[str, Any], scope: Scope, at: Location, entry: Map | None
    ) -> tuple[Op | Body, list[Diagnostic]]:
        def locate(key: str) -> Location:
            return (entry is not None and entry.locate(key)) or at

        if not isinstance(name, str):
            guess = next((key for key in options if key in self._blocks or find_op(key)), None)
            help = (
                f"write {{op: {guess}, ...}}"
                if guess
                else "a layer is an op's name, or a map such as {op: relu}"
            )
            problem = Diagnostic("error", "bad-structure", "this layer has no op", help=help, location=at)
            return unjudged("layer", "it has no op"), [problem]
        if name in scope.values and name not in self._blocks and self._means_the_var(name, scope):
            name = str(scope.values[name])
        cls = find_op(name)
        if name in self._blocks and not (cls and name in self._open):
            return self._use(name, options, scope, locate)
        if cls is None:
            if name not in self._suggested and len(self._suggested) < 100:
                self._suggested[name] = suggest_op(name, self._blocks)
            message = f"there is no op or block named {quote(name)}"
            problem = Diagnostic(
                "error", "unknown-op", message, None, self._suggested.get(name), locate("op")
            )
            return unjudged(str(name), "its op is unknown"), [problem]
        if cls is Linear and ("units" in options or "out_features" in options):
            cls = Dense
        key = _key_of(cls, scope, options)
        if key in self._ops:
            return self._ops[key], []
        op, problems = read_op(cls, options, scope, locate)
        if op.kind == "bidirectional" and not problems:
            inner = self._layer(scope.resolve(options["layer"]), locate("layer"), scope, Namer(()))
            return both_ways(op, inner, self._policy.bidirectional_shares), []
        if key and not problems:
            self._ops[key] = op
        return op, problems

    def _means_the_var(self, name: str, scope: Scope) -> bool:
        """Whether `op: name` stands for the op or block that the var of that name holds."""
        cls, held = find_op(name), str(scope.values[name])
        return cls is None or (
            cls.kind not in RESERVED and (held in self._blocks or find_op(held) is not None)
        )

    def _use(
        self, name: str, options: dict[str, Any], scope: Scope, locate: Any
    ) -> tuple[Op | Body, list[Diagnostic]]:
        """A block, with `options` for its vars."""
        block = self._blocks[name]
        if name in self._open:
            loop = " -> ".join((*self._open[self._open.index(name) :], name))
            help = "to apply a block several times, use repeat"
            problem = Diagnostic(
                "error", "cycle", f"the block {quote(name)} uses itself: {loop}", None, help, locate("op")
            )
            return unjudged(name, "it uses itself"), [problem]
        if len(self._open) >= limits.NESTING:
            raise Malformed(
                "limit",
                f"blocks are nested more than {limits.NESTING} deep, which is the limit",
                locate("op"),
            )
        written = _vars_of(block)
        problems = [
            unknown_option(name, key, list(written), locate(key)) for key in options if key not in written
        ]
        given = {}
        for key in written.keys() & options.keys():
            try:
                given[key] = scope.work_out(options[key])
            except BadValue as bad:
                problems.append(bad_option(key, bad, locate(key)))
        missing = [key for key, value in written.items() if value is None and key not in options]
        if missing and not problems:
            help = "give it a value here, or a default under the block's vars"
            problems.append(
                Diagnostic(
                    "error", "missing-option", f"{name} needs {listed(missing)}", None, help, locate("")
                )
            )
        if problems:
            return unjudged(name, "its options can't be read"), problems
        made = self._bodies.setdefault(name, {})
        key = repr((sorted(given.items()), formulas_in(given)))
        if key not in made:
            self._reread += len(block.get("layers") or ()) + 1 if made else 0
            if self._reread > limits.REREAD_LAYERS:
                message = f"blocks used with different vars add up to over {limits.REREAD_LAYERS:,} layers, the limit"
                raise Malformed("limit", message, locate("op"))
            self._open.append(name)
            places = {key: scope.place_of(options[key]) or locate(key) for key in given}
            inherited = frozenset(name for formula in formulas_in(given) for name in formula.names)
            arriving = self._arriving(block, inherited)
            outer = self._model_scope
            if arriving:
                outer = Scope({**outer.values, **arriving}, outer.axis_names, outer.places)
            inner = open_scope(outer, written, given, places) if written else outer
            formals = [_binding(formal, arriving.values()) for formal in self._formals(block, inner)]
            made[key] = self.read(name, block, inner, formals, ())._replace(
                opaque=self._opaque(block), inherits=inherited, written=block, **words_in(block)
            )
            self._open.pop()
        return made[key], []

    def _arriving(self, block: Map, inherited: Collection[str]) -> dict[str, Formula]:
        """The new names in the block's templates. In formulas they are kept apart from the `inherited` ones."""
        templates = block.get("inputs")
        taken = {*self._model_scope.values, *_vars_of(block), *self._size_names}
        found = {}
        for name in names_alone_in(templates.values() if isinstance(templates, Map) else ()):
            if name not in taken:
                primes = next(count for count in itertools.count() if name + "_" * count not in inherited)
                found[name] = Formula.of(name + "_" * primes)
        return found

    def _opaque(self, block: Map) -> bool:
        try:
            return read_flag(block.get("opaque") or False)
        except BadValue as bad:
            self.problems[bad_option("opaque", bad, block.near("opaque"))] = None
            return False

    def _formals(self, block: Map, scope: Scope) -> list[Formal]:
        given, at = block.get("inputs", "x"), block.near("inputs")
        if not isinstance(given, Map):
            names = given if isinstance(given, list) else [given]
            if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
                raise Malformed(
                    "bad-structure", "a block's inputs must be different names", at, "write inputs: [x, mask]"
                )
            return [Formal(name, None, at) for name in names]
        formals = []
        for name, value in given.items():
            try:
                optional = isinstance(value, Map) and read_flag(value.get("optional", False))
                formals.append(
                    Formal(name, value and read_pattern(value, scope.number), given.near(name), optional)
                )
            except BadValue as bad:
                self.problems[bad_option(name, bad, given.near(name), "bad-template")] = None
                formals.append(Formal(name))
        return formals


def names_alone_in(templates: Iterable[object]) -> Iterator[str]:
    """The names that stand alone for an axis's size, and so can be read from it."""
    for template in templates:
        with suppress(BadValue):  # it is reported where the template is read in earnest
            for dim in read_pattern(template, Formula.of).dims:
                if name := sizes.name_of(dim.size):
                    yield name


def _binding(formal: Formal, arriving: Collection[Formula]) -> Formal:
    dims = formal.pattern.dims if formal.pattern else ()
    gap = next((axis for axis, dim in enumerate(dims) if dim is REST), len(dims))
    axes = {
        str(dim.size): axis if axis < gap else axis - len(dims)
        for axis, dim in reversed(list(enumerate(dims)))
        if isinstance(dim.size, Formula) and dim.size in arriving
    }
    return formal._replace(binds=axes)


def check_block(name: str, blocks: Map) -> list[Diagnostic]:
    """The faults in a block's own keys."""
    block = blocks[name]
    if not isinstance(block, Map) or not isinstance(block.get("vars"), Map | None):
        help = "a block is a map with layers, and perhaps vars (a map), inputs and outputs"
        raise Malformed(
            "bad-structure", f"the block {quote(name)} is not laid out as one", blocks.near(name), help
        )
    return [
        unknown_key("a block", key, BLOCK_KEYS, block.near(key)) for key in block if key not in BLOCK_KEYS
    ]


def unknown_key(owner: str, key: str, choices: Sequence[str], at: Location) -> Diagnostic:
    hint = did_you_mean(key, choices) or f"its keys are {listed(choices, most=12)}"
    return Diagnostic("error", "unknown-key", f"{owner} has no key {quote(key)}", help=hint, location=at)


def _implicit_inputs(layer: Layer, given: Sequence[Ref]) -> list[Diagnostic]:
    """A first layer with no `inputs` gets all those of its block, even where it needs only one."""
    if not isinstance(layer.what, Op) or not takes_inputs(layer.what):
        return []
    names, least, variadic = signature_of(type(layer.what))
    if variadic or not least < len(given) <= len(names):
        return []
    extra = listed(f"{ref.node} as its {name}" for ref, name in list(zip(given, names))[least:])
    message = f"{layer.name} has no inputs and comes first, so it also takes {extra}"
    needed, every = (", ".join(ref.node for ref in refs) for refs in (given[:least], given))
    help = f"say which it takes: inputs: [{needed}], or inputs: [{every}] if that is meant"
    return [Diagnostic("warning", "implicit-inputs", message, None, help, layer.location)]


def _key_of(cls: type[Op], scope: Scope, options: Mapping[str, object]) -> tuple[object, ...] | None:
    """The same for layers that are written alike, if each option is plain text or a list of that."""
    key: list[object] = [cls, scope]
    for name, value in options.items():
        if type(value) is str:
            key += name, value
        elif isinstance(value, list) and all(type(item) is str for item in value):
            key += name, tuple(value)
        else:
            return None
    return tuple(key)


def _vars_of(block: Map) -> Map:
    return block.get("vars") or Map()


def _duplicate_name(name: str, at: Location, first: Location | None) -> Diagnostic:
    message = f"the name {quote(name)} is already used" + (f" on line {first.line}" if first else "")
    return Diagnostic(
        "error", "duplicate-name", message, None, "rename one of the two", at, None, first, "first here"
    )
