"""The Python builder: inputs, blocks and chains, and the walk that turns their calls into a model."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, ParamSpec, TypeAlias, overload

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.native.declaration import (
    Body,
    Formal,
    Layer,
    Namer,
    body,
    both_ways,
    by_position,
    words_in,
)
from modelviz.graphlib.frontends.native.expand import expand
from modelviz.graphlib.frontends.native.in_python import dialect_for
from modelviz.graphlib.frontends.native.read_options import bad_option, read_op, with_layer_keys
from modelviz.graphlib.ir.calls import LayerCall, Value, as_value, record, serials
from modelviz.graphlib.ir.later_sizes import LaterSize, as_text
from modelviz.graphlib.ir.model import Argument, AxisOf, Model, Output, Ref
from modelviz.graphlib.ir.op import LAYER_KEYS, WORD_KEYS, Op, layer_keys_of
from modelviz.graphlib.ir.options.option_types import one_of
from modelviz.graphlib.ir.options.var_scope import NO_VARS, Scope
from modelviz.graphlib.shapes.dtypes import read_dtype
from modelviz.graphlib.shapes.parse_size import Formula, evaluate
from modelviz.graphlib.shapes.parse_template import TemplateLike, read_template
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.tensor import Tensor

P = ParamSpec("P")
Outputs: TypeAlias = Value | Sequence[Value] | Mapping[str, Value]


class Input(Value):
    """One of a model's inputs: `Input("tokens", "i32[batch, seq]")`."""

    def __init__(self, name: str, template: TemplateLike, *, optional: bool = False) -> None:
        super().__init__(LayerCall(_Declared(name, template, optional), (), {}))


class _Declared:
    def __init__(self, name: str, template: object = None, optional: bool = False) -> None:
        self.name, self.template, self.optional = str(name), template, optional

    def output_count(self) -> int:
        return 1


class Sequential:
    """Layers applied one after another. If the first is an `Input`, it is a whole model."""

    def __init__(
        self, *layers: Input | Callable[..., Value] | Sequence[Input | Callable[..., Value]]
    ) -> None:
        self._layers = [each for item in layers for each in (item if isinstance(item, Sequence) else [item])]

    def __call__(self, *inputs: Value) -> Value:
        for layer in self._layers:
            inputs = (layer,) if isinstance(layer, Value) else (layer(*inputs),)
        if not inputs:
            raise TypeError("a Sequential with no layers has no output")
        return inputs[0]


class Block(Generic[P]):
    """A function of values, as a block. Each call makes a new use of it, with its own parameters."""

    def __init__(self, function: Callable[P, Outputs], opaque: bool = False) -> None:
        self._function, self._opaque = function, opaque
        self._keys: dict[str, Any] | None = None
        functools.update_wrapper(self, function, updated=())

    def layer(
        self,
        *,
        name: str | None = None,
        repeat: int | None = None,
        copies: int | None = None,
        expect: TemplateLike | None = None,
        shares: Block[P] | str | None = None,
        trainable: bool = True,
        allow: Sequence[str] = (),
        param_dtype: str | None = None,
        label: str | None = None,
        description: str | None = None,
    ) -> Block[P]:
        """The block as one layer, with a layer's keys. Calling that layer twice shares its parameters."""
        made = Block(self._function, self._opaque)
        made._keys = {"name": name, "repeat": repeat, "copies": copies, "expect": expect, "shares": shares}
        made._keys.update(
            trainable=trainable, allow=allow, param_dtype=param_dtype, label=label, description=description
        )
        return made

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Value:
        signature = inspect.signature(self._function)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        for key in (*LAYER_KEYS, *WORD_KEYS):
            is_its_own = key in signature.parameters or (takes_any and key in ("copies", *WORD_KEYS))
            if key in kwargs and not is_its_own:
                raise TypeError(
                    f"give {key} to the block's layer: {self._function.__name__}.layer({key}=...)(x)"
                )
        bound = signature.bind(*args, **kwargs)
        use = _Use(self)
        for name, argument in bound.arguments.items():
            if isinstance(argument := as_value(argument), Value):
                bound.arguments[name] = use.admit(name, argument)
        use.finish(self._function(*bound.args, **bound.kwargs))
        return record(use, use.arguments, {})


@overload
def block(function: Callable[P, Outputs], /) -> Block[P]: ...
@overload
def block(*, opaque: bool) -> Callable[[Callable[P, Outputs]], Block[P]]: ...
def block(function: Callable[..., Outputs] | None = None, /, *, opaque: bool = False) -> Any:
    """Make a block of a function. An `opaque` one is always drawn as a single node."""
    return functools.partial(Block, opaque=opaque) if function is None else Block(function, opaque)


class _Use:
    """One run of a block's function."""

    def __init__(self, block: Block[Any]) -> None:
        self.block = block
        self.kind: str = block._function.__name__
        self.keys = block._keys or {}
        self.copies = self.keys.get("copies")
        self.start = next(serials)
        self.formals: dict[tuple[int, int | str], str] = {}
        self.arguments: list[Value] = []

    def admit(self, name: str, argument: Value) -> Value:
        call = LayerCall(_Declared(name), (), {})
        self.formals[call.serial, 0] = name
        self.arguments.append(argument)
        return Value(call)

    def finish(self, outputs: Outputs) -> None:
        """Values from outside that the function used become further inputs."""
        self.outputs = _named(outputs, f"the block {self.kind} must return")
        own = {serial for serial, _ in self.formals}
        self.calls, outside = _reached(
            self.outputs, lambda c: c.serial < self.start or isinstance(c.layer, _Declared)
        )
        for value in outside:
            key = value._call.serial, 0 if value._call.serial in own else value._output
            if key not in self.formals:
                self.formals[key] = f"<{len(self.formals)}>"
                self.arguments.append(value)

    def output_count(self) -> int:
        return len(self.outputs)


def build(
    outputs: Outputs,
    name: str = "model",
    framework: str = "nx",
    channels: Literal["first", "last"] | None = None,
    param_dtype: str = "f32",
) -> Model:
    """The model that computes `outputs`. A fault in it becomes a diagnostic."""
    named = _named(outputs, "a model's outputs must be")
    settings = Model(
        name,
        dialect=dialect_for(POLICIES[one_of(*POLICIES).read(framework, NO_VARS)]),
        channels=channels and one_of("first", "last").read(channels, NO_VARS),
        param_dtype=read_dtype(param_dtype) or "f32",
    )
    calls, _ = _reached(named, lambda call: False)
    calls.sort(key=lambda call: not isinstance(call.layer, _Declared))
    return expand(_Compiler(settings).body("model", calls, named, {}, ""), settings)


def _named(outputs: object, demand: str) -> list[tuple[str | None, Value]]:
    pairs: list[tuple[Any, Any]] = [(None, outputs)]
    if isinstance(outputs, Mapping):
        pairs = list(outputs.items())
    elif isinstance(outputs, list | tuple):
        pairs = list(zip(getattr(outputs, "_fields", [None] * len(outputs)), outputs))
    pairs = [(name, as_value(value)) for name, value in pairs]
    if not pairs or not all(isinstance(value, Value) for _, value in pairs):
        raise TypeError(f"{demand} a layer's output, or a list or dict of them, not {type(outputs).__name__}")
    return pairs


def _reached(
    outputs: Iterable[tuple[str | None, Value]], is_outside: Callable[[LayerCall], bool]
) -> tuple[list[LayerCall], list[Value]]:
    """The calls that `outputs` depend on, oldest first, and the values at which the walk stopped."""
    calls: dict[int, LayerCall] = {}
    outside = []
    pending = [value for _, value in outputs]
    while pending:
        value = pending.pop()
        call = value._call
        if is_outside(call):
            outside.append(value)
        elif call.serial not in calls:
            calls[call.serial] = call
            pending += [each for each in (*call.inputs, *call.named.values()) if isinstance(each, Value)]
            pending += [axis.value for axis in call.axes.values()]
    return [calls[serial] for serial in sorted(calls)], outside


def _keys_of(layer: object) -> Mapping[str, Any]:
    keys: Mapping[str, Any] = as_text(layer.keys if isinstance(layer, _Use) else vars(layer))
    return keys


class _Compiler:
    def __init__(self, settings: Model) -> None:
        self._policy = settings.dialect.policy
        self._first_use: dict[int, tuple[str, str]] = {}
        """For each layer instance, the prefix and the name of the node that owns its parameters."""

    def body(
        self,
        kind: str,
        calls: Sequence[LayerCall],
        outputs: Sequence[tuple[str | None, Value]],
        formals: Mapping[tuple[int, int | str], str],
        prefix: str,
        opaque: bool = False,
    ) -> Body:
        given = [_keys_of(call.layer).get("name") for call in calls]
        namer = Namer((*formals.values(), *map(str, filter(None, given))))
        names: dict[int, str] = {}
        holders = dict.fromkeys(formals.values(), 0)

        def refer(value: Any) -> Argument:
            if isinstance(value, LaterSize):
                return evaluate(value.text, Formula.of)  # type: ignore[return-value]
            if not isinstance(value, Value):
                return value  # type: ignore[no-any-return]
            serial, output = value._call.serial, value._output
            if (serial, output) in formals:
                return Ref(formals[serial, output])
            return Ref(names.get(serial) or formals[serial, 0], output)

        layers = []
        for call, wanted in zip(calls, given):
            instance = id(call.layer.block if isinstance(call.layer, _Use) else call.layer)
            name = namer.next(_kind_of(call.layer)) if wanted is None else str(wanted)
            used = name in holders
            clash = holders.setdefault(name, instance) != instance
            if used:
                name = namer.next(name, first=1)
            names[call.serial] = name
            layer = self._layer(call.layer, call, name, prefix)
            inputs, problems = by_position(
                layer.what,
                list(map(refer, call.inputs)),
                {k: refer(v) for k, v in call.named.items()},
                call.location,
            )
            if clash:
                message = f"two layers are named {quote(wanted)}"
                problems.append(
                    Diagnostic("error", "duplicate-name", message, None, "rename one", layer.location)
                )
            read_from = {name: (refer(value), axis) for name, (value, axis) in call.axes.items()}
            sizes = {
                name: AxisOf(ref, axis) for name, (ref, axis) in read_from.items() if isinstance(ref, Ref)
            }
            layers.append(layer._replace(inputs=inputs, sizes=sizes, problems=[*layer.problems, *problems]))
        results = [Output(ref, name) for name, value in outputs if isinstance(ref := refer(value), Ref)]
        return body(kind, [Formal(name) for name in formals.values()], layers, results, opaque)

    def _layer(self, made: Any, call: LayerCall, name: str, prefix: str) -> Layer:
        if isinstance(made, _Declared):
            return _input(made, call, name)
        keys = dict(_keys_of(made))
        instance = made.block if isinstance(made, _Use) else made
        owner = self._first_use.get(id(keys.get("shares"))) or self._first_use.get(id(instance))
        if not isinstance(made, _Use) or made.block._keys is not None:
            self._first_use.setdefault(id(instance), (prefix, name))
        if isinstance(keys.get("shares"), Op | Block):  # if that layer comes later, it shares with this one
            self._first_use.setdefault(id(keys.pop("shares")), (prefix, name))
        if owner:
            keys["shares"] = owner[1] if owner[0] == prefix else f"/{owner[0]}{owner[1]}"
        if isinstance(made, _Use):
            inside = f"{prefix}{name}/{'0/' * sum(keys.get(key) is not None for key in ('copies', 'repeat'))}"
            what = self.body(made.kind, made.calls, made.outputs, made.formals, inside, made.block._opaque)
            layer = Layer(name, what, location=call.location)
        else:
            layer = self._op(made, call, name, prefix)
        taken = {*WORD_KEYS} - {*layer_keys_of(type(made))} if isinstance(made, Op) else ()
        layer = layer._replace(**words_in(keys, taken))
        return with_layer_keys(layer, keys, _scope_of(call), lambda key: layer.location)

    def _op(self, made: Op, call: LayerCall, name: str, prefix: str) -> Layer:
        at = getattr(made, "_made_at", call.location)
        others = *layer_keys_of(type(made)), "_made_at", "_value", "param_dtype"
        options = {key: value for key, value in _keys_of(made).items() if key not in others}
        op, problems = read_op(type(made), options, _scope_of(call), lambda key: at)
        if op.kind != "bidirectional" or problems:
            return Layer(name, op, location=at, problems=problems)
        wrapped = options["layer"](Input("x", "?[...]"))._call
        inner = self._layer(wrapped.layer, wrapped, "forward", f"{prefix}{name}/")
        return Layer(name, both_ways(op, inner, self._policy.bidirectional_shares), location=at)


def _scope_of(call: LayerCall) -> Scope:
    return Scope({name: Formula.of(name) for name in call.axes}) if call.axes else NO_VARS


def _kind_of(layer: Any) -> str:
    return str(getattr(layer, "kind", "input"))


def _input(declared: _Declared, call: LayerCall, name: str) -> Layer:
    problems = []
    try:
        template = read_template(declared.template)
    except BadValue as bad:
        template = Tensor()
        problems.append(bad_option("", bad, call.location, "bad-template"))
    source = Source.made_of({"template": template._replace(optional=template.optional or declared.optional)})
    return Layer(name, source, location=call.location, problems=problems)
