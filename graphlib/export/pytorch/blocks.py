"""Walks the layers of a model file as they are written, beside their check, and writes a line for each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.export.pytorch.classes import Classes, CodeLine, Draft
from modelviz.graphlib.export.pytorch.ops.site import (
    MODULE,
    Expression,
    NoTranslation,
    filled_in,
    literal,
    torch_dtype,
)
from modelviz.graphlib.export.pytorch.repeats import courses
from modelviz.graphlib.export.pytorch.steps import Statement, agreeing, as_tensor, op_step
from modelviz.graphlib.export.pytorch.symbols import SYMBOL, Symbol, Symbols, spelt_out
from modelviz.graphlib.export.pytorch.variables import Variables
from modelviz.graphlib.frontends.native.declaration import Body, Layer, copy_and_output, output_names
from modelviz.graphlib.ir.model import Argument, Model, Ref
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.shapes.sizes import Size

_WORK_ON_CHANNELS = ("conv", "conv_transpose", "depthwise_conv", "batch_norm", "group_norm", "instance_norm")


class Export(NamedTuple):
    """What all the blocks of one model have in common."""

    report: Report
    symbols: Symbols
    classes: Classes
    model_variables: Variables
    converts_at_once: bool
    """The model gives all its weights their dtype with one call."""


@dataclass
class Member:
    """A layer's module, parameter or buffer."""

    attribute: str
    made: str
    line: int
    members: Mapping[str, Member] | None = None
    count: Size | None = None
    """Set if it is a list."""
    same_as: Member | None = None


class _Produced(NamedTuple):
    outputs: Sequence[Expression]
    names: Sequence[str | None] = ()
    length: Size | None = None
    """Set if each output is a list, with an item for each of `copies`."""


class BlockWriter:
    """Writes one use of a block, or the model."""

    def __init__(self, export: Export, body: Body, prefix: str, variables: Variables) -> None:
        self._export, self._body, self._prefix, self._variables = export, body, prefix, variables
        self._symbols = export.symbols
        self.draft = Draft(variables)
        self.members: dict[str, Member] = {}
        self._known: dict[str, _Produced | None] = {}
        self._users: dict[str, list[tuple[int, Ref]]] = {}
        uses = [*(layer.inputs for layer in body.layers), [output.ref for output in body.outputs]]
        for position, arguments in enumerate(uses):
            for ref in arguments:
                if isinstance(ref, Ref):
                    self._users.setdefault(ref.node, []).append((position, ref))
        self._layers = {layer.name: layer for layer in body.layers}
        self._spare: dict[str, str] = {}

    def take(self, name: str, x: Expression | None) -> None:
        """Add an input. None is one that this use leaves out."""
        self._known[name] = _Produced([x]) if x else None
        self.draft.formals += [x] if x else []

    def write(self) -> tuple[list[Expression], Size | None]:
        """The outputs; and if they are one list, its length."""
        for position, layer in enumerate(self._body.layers):
            if layer.name not in self._known:
                inputs = [x for argument in layer.inputs for x in self._find(argument)]
                self._known[layer.name] = self._layer(layer, inputs, position)
        self._share()
        found = [x for output in self._body.outputs for x in self._find(output.ref)]
        outputs = [as_tensor(x) for x in found if x]
        if len(outputs) < len(found):
            raise ModelvizError(
                f"can't export {self._prefix[:-1]} to PyTorch: it gives an input that is left out"
            )
        if self._prefix and len(self._body.outputs) == 1 and (among := outputs[0].among):
            self._return(among[0], "list[Tensor]")
            return outputs[:1], among[1]
        for x in outputs:
            self._symbols.pin(x.among and x.among[1])
        kinds = ["Tensor | None" if x.checked.optional else "Tensor" for x in outputs]
        several = f"tuple[{', '.join(kinds) if len(kinds) < 4 else 'Tensor, ...'}]"
        self._return(", ".join(map(str, outputs)), kinds[0] if len(kinds) == 1 else several)
        return outputs, None

    def _return(self, code: str, annotation: str) -> None:
        lines, self.draft.returns = self.draft.forward, annotation
        read = set(re.findall(r"\w+", code))
        for at, line in reversed(
            list(enumerate(lines))
        ):  # of a layer that is unrolled, a result may be unused
            targets, _, value = line.code.rpartition(" = ")
            if targets and not line.is_in_a_loop:
                targets = re.sub(r"\w+", lambda name: name[0] if name[0] in read else "_", targets)
                lines[at] = line._replace(code=f"{targets} = {value}")
            read.update(re.findall(r"\w+", value))
        if lines and not lines[-1].is_in_a_loop and lines[-1].code.startswith(f"{code} = "):
            last = lines.pop()
            given = last.code.removeprefix(f"{code} = ")
            if given.strip("()").isidentifier():
                self._return(given.strip("()"), annotation)
            else:
                lines.append(last._replace(code=f"return {given}"))
        else:
            lines.append(CodeLine(f"return {code}"))

    def _find(self, argument: Argument) -> list[Expression | None]:
        if not isinstance(argument, Ref):
            return [None if argument is None else self._number(argument)]
        produced = self._known[argument.node]
        if produced is None:
            return [None]
        if produced.length is None:
            return [produced.outputs[_position(produced, argument.output)]]
        picked, output = copy_and_output(argument)
        x = produced.outputs[_position(produced, output)]
        if picked is not None:
            return [replace(x, code=f"{x.code}[{picked}]")]
        copies = range(self._symbols.value(produced.length))
        return [replace(x, code=f"{x.code}[{at}]", among=(x.code, produced.length)) for at in copies]

    def _number(self, number: object) -> Expression:
        policy = self._export.report.model.dialect.policy
        checked = policy.scalar(number if isinstance(number, int | float) else 1.0)
        return Expression(literal(number), checked, (), is_number=True)

    def _with_vars(self, layer: Layer, inputs: list[Expression | None]) -> list[Expression | None]:
        """`inputs`, with each bare number as it is written."""
        given = layer.written.get("inputs")
        entries = (
            given.values() if isinstance(given, Mapping) else given if isinstance(given, list) else [given]
        )
        codes = [
            self._variables.code(each) for each in entries if each is not None and not self._is_a_name(each)
        ]
        numbers = [slot for slot, x in enumerate(inputs) if x and x.is_number]
        for slot, code in zip(numbers, codes):
            x = inputs[slot]
            if x and code and SYMBOL.search(code):
                inputs[slot] = replace(x, code=f"({code})")
        return inputs

    def _is_a_name(self, entry: object) -> bool:
        is_a_number = type(entry) is str and re.fullmatch(r"[-+.\d_e]*\d[-+.\d_e]*", entry)
        return not is_a_number and any(str(entry).rsplit(".", cuts)[0] in self._known for cuts in range(3))

    def _layer(self, layer: Layer, inputs: list[Expression | None], position: int) -> _Produced:
        inputs = self._with_vars(layer, inputs)
        if layer.copies is not None:
            return self._copies(layer, inputs)
        if layer.repeat is not None:
            return self._repeat(layer, inputs, position)
        step = self._step(layer, inputs, layer.name)
        module = self._keep(layer, step)
        if step.code == MODULE:  # a parameter or a buffer needs no variable
            return _Produced(_assigned(step, [module]))
        names = self._variables_for(layer, step, position)
        code = f"{step.targets.format(*names)} = {filled_in(step.code, MODULE, module)}"
        if re.sub(r"[()]", "", code) != f"{names[0]} = {names[0]}":
            self.draft.forward.append(CodeLine(code, _note(step, names), self._words(layer)))
        return _Produced(_assigned(step, names), step.names, step.length)

    def _words(self, layer: Layer) -> str:
        return ": ".join(filter(None, (layer.label, layer.description)))

    def _step(self, layer: Layer, inputs: Sequence[Expression | None], name: str) -> Statement:
        id, report = self._prefix + name, self._export.report
        try:
            if isinstance(layer.what, Body):
                step = self._block_step(layer, layer.what, inputs, id)
            else:
                step = self._typed(op_step(layer, inputs, report.nodes[id], report, self._variables), id)
        except NoTranslation as reason:
            raise ModelvizError(f"can't export {id} ({layer.what.kind}) to PyTorch: {reason}") from None
        self._variables.pin([layer.written.get("trainable")])
        is_frozen = step.made and not layer.trainable and not step.is_buffer
        return step._replace(made=f"{step.made}.requires_grad_(False)") if is_frozen else step

    def _typed(self, step: Statement, id: str) -> Statement:
        dtype = next((param.dtype for param in self._export.report.nodes[id].result.params), "f32")
        if dtype == "f32" or self._export.converts_at_once or not step.made:
            return step
        if step.made.startswith("nn.Parameter("):
            return step._replace(made=f"nn.Parameter({step.made[12:]}.to({torch_dtype(dtype)}))")
        return step._replace(made=f"{step.made}.to({torch_dtype(dtype)})")

    def _keep(self, layer: Layer, step: Statement, count: Size | None = None) -> str:
        """Give the step's module its attribute."""
        if step.made is None:
            return ""
        attribute = self.draft.attributes.new(layer.name)
        self.members[layer.name] = Member(attribute, step.made, len(self.draft.making), step.members, count)
        is_blank = step.is_buffer and step.made.startswith("torch.zeros")
        code = f"self.register_buffer('{attribute}', {step.made})" if step.is_buffer else None
        words = "The model file gives only its shape: put in its values." if is_blank else ""
        self.draft.making.append(CodeLine(code or f"self.{attribute} = {step.made}", words=words))
        return f"self.{attribute}"

    def _variables_for(self, layer: Layer, step: Statement, position: int | None) -> list[str]:
        """A result that only the next layer takes goes into `x`, unless its name would otherwise be lost."""
        users = self._users.get(layer.name)
        produced = _Produced(step.outputs, step.names)
        ports = [
            copy_and_output(ref)[1] if layer.copies or step.length else ref.output for _, ref in users or ()
        ]
        used = {_position(produced, port) for port in ports} | ({0} if layer.repeat else set())
        if layer.name not in self._layers:  # one copy of a layer that is unrolled
            used = set(range(len(step.outputs)))
        is_brief = users and position is not None and {at for at, _ in users} == {position + 1}
        if is_brief and used == {0} and (step.made or "name" not in layer.written):
            return [self._scratch(position or 0), *["_"] * (len(step.outputs) - 1)]
        names = [*step.names, *[None] * len(step.outputs)]
        is_plain = len(step.outputs) == 1 or names[0] in ("sequence", "values")
        return [
            self.draft.locals.new(layer.name if at == 0 and is_plain else f"{layer.name}_{names[at] or at}")
            if at in used
            else "_"
            for at in range(len(step.outputs))
        ]

    def _scratch(self, position: int) -> str:
        given = self._known.get("x")
        is_an_input = given is not None and given.outputs[0] in self.draft.formals
        if is_an_input and all(at <= position for at, _ in self._users.get("x", ())):
            return "x"
        return self._local("y" if "x" in self._users or is_an_input else "x")

    def _local(self, wanted: str) -> str:
        if wanted not in self._spare:
            self._spare[wanted] = self.draft.locals.new(wanted)
        return self._spare[wanted]

    def _share(self) -> None:
        """A layer that shares with its like in the same block is that very module. Other ties are the model's."""
        layers, ties = self._layers, []
        for name, member in self.members.items():
            target = layers[name].shares if name in layers else None
            owner = self.members.get(target or "")
            if owner and target in layers and not layers[target or ""].shares:
                own, theirs = (spelt_out(each.made, self._symbols.aliases) for each in (member, owner))
                if own.removesuffix(".requires_grad_(False)") == theirs.removesuffix(
                    ".requires_grad_(False)"
                ):
                    member.same_as = owner
                    ties.append(CodeLine(f"self.{member.attribute} = self.{owner.attribute}"))
        gone = {member.line for member in self.members.values() if member.same_as}
        self.draft.making = [line for at, line in enumerate(self.draft.making) if at not in gone] + ties

    # Repeats and copies

    def _copies(self, layer: Layer, inputs: list[Expression | None]) -> _Produced:
        count = self._variables.size(layer.written.get("copies"), layer.copies or 0)
        step = self._step(layer, inputs, f"{layer.name}/0") if layer.repeat is None else None
        if step is None or step.is_buffer or step.length is not None:
            self._symbols.pin(count)
            one = layer._replace(copies=None, shares=None)
            every = [
                self._layer(one._replace(name=f"{layer.name}/{at}"), inputs, -2)
                for at in range(layer.copies or 0)
            ]
            if every[0].length is not None:
                raise ModelvizError(
                    f"can't export {self._prefix}{layer.name} to PyTorch: it has copies of copies"
                )
            step = Statement(
                None, "", [replace(x, is_moved=False) for x in every[0].outputs], names=every[0].names
            )
            names = self._variables_for(layer, step, None)
            for name, items in zip(names, zip(*(produced.outputs for produced in every))):
                self.draft.forward.append(CodeLine(f"{name} = [{', '.join(map(str, items))}]"))
            return _Produced(
                [replace(x, code=name) for x, name in zip(step.outputs, names)], step.names, count
            )
        step = _restored(step)
        code, loop = self._listed(layer, step, count)
        names = self._variables_for(layer, step, None)
        each = f"list({loop.split()[-1]})" if step.code == MODULE else f"[{code} {loop}]"
        note = f"{layer.copies} × {step.outputs[0].checked}"
        whole = names[0] if len(names) == 1 else self.draft.locals.new(f"{layer.name}_outputs")
        self.draft.forward.append(CodeLine(f"{whole} = {each}", note, self._words(layer)))
        for at, name in enumerate(names):
            if name not in ("_", whole):
                targets = step.targets.format(
                    *("each" if other == at else "_" for other in range(len(names)))
                )
                self.draft.forward.append(
                    CodeLine(f"{name} = [{step.outputs[at].code.format('each')} for {targets} in {whole}]")
                )
        return _Produced([replace(x, code=name) for x, name in zip(step.outputs, names)], step.names, count)

    def _listed(self, layer: Layer, step: Statement, count: Size) -> tuple[str, str]:
        """The code of one copy, and the loop over all of them."""
        if step.made is None:
            return step.code, f"for _ in range({count})"
        kind = "nn.ParameterList" if step.made.startswith("nn.Parameter(") else "nn.ModuleList"
        index = "i" if re.search(r"\bi\b", step.made) else "_"
        modules = self._keep(
            layer, step._replace(made=f"{kind}({step.made} for {index} in range({count}))"), count
        )
        return filled_in(step.code, MODULE, self._local("layer")), f"for {self._local('layer')} in {modules}"

    def _repeat(self, layer: Layer, inputs: list[Expression | None], position: int) -> _Produced:
        symbols, copies = self._symbols, layer.repeat or 0
        count = self._variables.size(layer.written.get("repeat"), copies)
        first = inputs[0] and as_tensor(inputs[0]) if inputs else None
        entering = [symbols.new(Symbol("size", None, axis=("", 0))) for _ in (first.shape if first else ())]
        steps = [*self._copy_steps(layer, first, entering, inputs[1:])] if first and copies else []
        if not first or not steps or any(step[:2] != steps[0][:2] for step in steps):
            return self._unrolled(layer, inputs, count)
        step = steps[0]
        for size, given in zip(entering, first.shape):
            if str(size) in symbols.aliases:
                symbols.equate(given, symbols.aliases[str(size)])
        found = courses(first.shape, entering, step.outputs[0].shape, count, symbols)
        if step.made:
            made = spelt_out(step.made, symbols.aliases)
            step = step._replace(made=spelt_out(made, {str(k): c.at_each for k, c in zip(entering, found)}))
        last = {str(size): course.at_last for size, course in zip(entering, found)}
        shapes = [[symbols.replaced(size, last) for size in x.shape] for x in step.outputs]
        shapes[0] = [course.after for course in found]
        outputs = [
            replace(x, shape=agreeing(shape, x.checked, (), symbols))
            for x, shape in zip(steps[-1].outputs, shapes)
        ]
        step = step._replace(outputs=outputs)
        is_used_again = any(x and x.code in ("x", *self._spare.values()) for x in inputs[1:])
        names = self._variables_for(layer, step, None if is_used_again else position)
        code, loop = self._listed(layer, step, count)
        lines = self.draft.forward
        lines += [] if names[0] == str(first) else [CodeLine(f"{names[0]} = {first}")]
        if step.code.strip("()") == _CARRIED:
            return _Produced(_assigned(step, names))
        lines.append(CodeLine(f"{loop}:", words=self._words(layer)))
        code = f"{step.targets.format(*names)} = {filled_in(code, _CARRIED, names[0])}"
        lines.append(CodeLine(code, _note(step, names), is_in_a_loop=True))
        return _Produced(_assigned(step, names), step.names)

    def _copy_steps(
        self, layer: Layer, first: Expression, entering: Sequence[Size], others: Sequence[Expression | None]
    ) -> Iterator[Statement]:
        """A step for each copy, as long as they get other inputs. The last has no code if a loop can't serve."""
        checked = first.checked
        for copy in range(layer.repeat or 0):
            for size, dim in zip(entering, checked.dims):
                symbol = self._symbols.table[str(size)]
                symbol.value = self._symbols.value(self._symbols.from_report(dim.size))
                symbol.free = None if isinstance(dim.size, int) else dim.size
            x = Expression(_CARRIED, checked, tuple(entering))
            step = _restored(self._step(layer, [x, *others], f"{layer.name}/{copy}"))
            yield step
            after = step.outputs[0].checked
            if (
                len(after.dims) != len(checked.dims)
                or step.length is not None
                or step.outputs[0].code != "{}"
            ):
                yield step._replace(code="")
                return
            if after._replace(value=None).looks_like(checked._replace(value=None)):
                return
            checked = after

    def _unrolled(self, layer: Layer, inputs: list[Expression | None], count: Size) -> _Produced:
        self._symbols.pin(count)
        one = layer._replace(repeat=None, shares=None)
        produced = _Produced([x for x in inputs[:1] if x])
        if not layer.repeat and produced.outputs:  # what it passes on may be in a variable that is used again
            name = self.draft.locals.new(layer.name)
            self.draft.forward.append(CodeLine(f"{name} = {inputs[0]}"))
            produced = _Produced([replace(produced.outputs[0], code=name, is_moved=False, among=None)])
        for copy in range(layer.repeat or 0):
            produced = self._layer(one._replace(name=f"{layer.name}/{copy}"), inputs, -2)
            inputs = [produced.outputs[0], *inputs[1:]] if inputs else inputs
        return produced

    # Blocks

    def _block_step(
        self, layer: Layer, block: Body, inputs: Sequence[Expression | None], id: str
    ) -> Statement:
        export, symbols = self._export, self._symbols
        outer = export.model_variables if block.written else self._variables
        variables = Variables(symbols, block.kind, block.written.get("vars") or {}, outer)
        variables.take(layer.written, self._variables)
        inner = BlockWriter(export, block, f"{id}/", variables)
        arriving = inner._take_inputs([x and as_tensor(x) for x in inputs])
        outputs, count = inner.write()
        inner.draft.about = block.label, block.description
        signature = export.classes.add(block.kind, inner.draft)
        passed = {**arriving, **variables.given}

        def outside(size: Size) -> Size:
            size = symbols.replaced(size, symbols.aliases)
            while defaults := {
                key: symbols.table[key].default
                for key in SYMBOL.findall(str(size))
                if symbols.table[key].owner is variables and key not in passed
            }:
                size = symbols.replaced(symbols.replaced(size, defaults), symbols.aliases)
            return symbols.replaced(size, passed)

        for key, size in arriving.items():
            if key in symbols.aliases:
                symbols.equate(size, outside(symbols.aliases[key]))
        arguments: list[str] = []
        for key, name in signature.arguments.items():
            is_own = symbols.table[key].owner is variables
            code = spelt_out(str(passed.get(key, key)), symbols.aliases)
            if is_own and key not in passed:
                continue
            speaks = key in arriving or (code in symbols.table and symbols.table[code].name == name)
            is_in_turn = len(arguments) == [*signature.arguments].index(key) and "=" not in "".join(arguments)
            arguments.append(code if speaks and is_in_turn else f"{name}={code}")
        given = [str(as_tensor(x)) for x in inputs if x]
        given += [f"{name}={passed.get(key, key)}" for key, name in signature.sizes.items()]
        for x in inputs:
            symbols.pin(x and x.among and x.among[1])
        return Statement(
            f"{signature.name}({', '.join(arguments)})",
            f"{MODULE}({', '.join(given)})",
            [
                Expression("{}", x.checked, agreeing([*map(outside, x.shape)], x.checked, (), symbols))
                for x in outputs
            ],
            ", ".join(f"{{{at}}}" for at in range(len(outputs))),
            output_names(block) if len(outputs) == len(block.outputs) else (),
            members=inner.members,
            length=count and outside(count),
        )

    def _take_inputs(self, inputs: Sequence[Expression | None]) -> dict[str, Size]:
        """Give each axis that arrives a symbol. The result says what the caller has for each."""
        symbols, arriving = self._symbols, {}
        for formal, x in zip(self._body.inputs, [*inputs, *[None] * len(self._body.inputs)]):
            if x is None:
                self.take(formal.name, None)
                continue
            code, shape = self.draft.locals.new(formal.name, "input_"), []
            bound = {
                axis % len(x.shape): name.rstrip("_") or name
                for name, axis in formal.binds.items()
                if x.shape
            }
            for axis, (size, dim) in enumerate(zip(x.shape, x.checked.dims)):
                name = (
                    bound.get(axis)
                    or f"{'in' if formal is self._body.inputs[0] else code}_{self._role(x, axis)}"
                )
                place = code, axis - len(x.shape) * (x.checked.rank is None)
                free = None if isinstance(dim.size, int) else dim.size
                shape.append(
                    symbols.new(Symbol(name, symbols.value(size), self._variables, free=free, axis=place))
                )
                arriving[str(shape[-1])] = size
                if axis in bound:
                    self._variables.codes.setdefault(name, str(shape[-1]))
            self.take(formal.name, Expression(code, x.checked, tuple(shape)))
        return arriving

    def _role(self, x: Expression, axis: int) -> str:
        model, rank = self._export.report.model, len(x.shape)
        kinds = {layer.what.kind for layer in self._body.layers}
        if rank < 3 or (rank == 3 and kinds.isdisjoint(_WORK_ON_CHANNELS)):
            return ("features", "length" if rank == 3 else "batch", "batch")[rank - 1 - axis]
        last = "features" if kinds.isdisjoint(_WORK_ON_CHANNELS) and _is_first(model) else "width"
        spatial = ["length"] if rank == 3 else [*["depth"] * rank, "height", last][2 - rank :]
        return ["batch", *(["channels", *spatial] if _is_first(model) else [*spatial, "channels"])][axis]


_CARRIED = "_carried_"
"""Stands for the variable that goes from copy to copy, until it has a name."""


def _is_first(model: Model) -> bool:
    return (model.channels or model.dialect.policy.channels) == "first"


def _position(produced: _Produced, output: int | str) -> int:
    if output in produced.names:
        return produced.names.index(output)
    if isinstance(output, str) and not re.fullmatch(r"-?\d+", output):
        raise ModelvizError(f"can't export to PyTorch: list the output {output} under its block's outputs")
    return int(output) % len(produced.outputs)


def _assigned(step: Statement, names: Sequence[str]) -> list[Expression]:
    return [replace(x, code=x.code.format(name)) for x, name in zip(step.outputs, names)]


def _restored(step: Statement) -> Statement:
    """`step`, giving its axes in the model file's order."""
    x = step.outputs[0]
    if not x.is_moved:
        return step
    return step._replace(code=str(replace(x, code=step.code)), outputs=[replace(x, is_moved=False)])


def _note(step: Statement, names: Sequence[str]) -> str:
    shown = [x for x, name in zip(step.outputs, names) if name != "_"][:3] or step.outputs[:1]
    as_in_the_code = [
        x.checked._replace(dims=(x.checked.dims[0], x.checked.dims[-1], *x.checked.dims[1:-1]))
        if x.is_moved
        else x.checked
        for x in shown
    ]
    return ", ".join(map(str, as_in_the_code))
