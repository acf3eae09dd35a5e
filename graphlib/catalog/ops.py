"""The op reference, read from the op classes."""

from __future__ import annotations

import doctest
import inspect
from typing import NamedTuple

from modelviz.graphlib.frontends.native.builder import Input, build
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.op import REQUIRED, Field, Op, fields_of, ports_of, signature_of, spell_option
from modelviz.graphlib.ir.registry import OPS

FAMILIES = {
    "weights": "Layers with weights",
    "attention": "Attention",
    "recurrent": "Recurrent layers",
    "norm": "Normalisation",
    "activation": "Activations and dropout",
    "pool": "Pools and resizing",
    "shape": "Shape and dtype",
    "index": "Indexing",
    "reduction": "Reductions",
    "arithmetic": "Arithmetic",
    "loss": "Losses",
    "input": "Constants",
    "other": "Structure and gradients",
}


class Entry(NamedTuple):
    kind: str
    python: str
    about: str
    inputs: str
    outputs: tuple[str, ...]
    options: list[Field]
    layer: str
    """An example, as a model file has it."""
    takes: tuple[str, ...]
    gives: str


def by_family() -> dict[str, list[str]]:
    """The ops' names, under their families' titles."""
    return {
        title: sorted(k for k, cls in OPS.items() if cls.family == family)
        for family, title in FAMILIES.items()
    }


def entry(cls: type[Op]) -> Entry:
    doc = inspect.cleandoc(cls.__doc__ or "")
    examples = doctest.DocTestParser().get_examples(doc)
    op, takes = cls.made_of({}), cls.sample
    if examples:  # our own docstring's `preview(op, *templates)`
        names = {each.__name__: each for each in OPS.values()}
        op, takes = eval(examples[0].source, {**names, "preview": lambda op, *templates: (op, templates)})
    names_in, least, variadic = signature_of(cls)
    inputs = [*names_in[:least], *(f"{name} (optional)" for name in names_in[least:])]
    inputs += [f"{max(least - len(names_in), 0)} or more"] if variadic else []
    options = [field for field in fields_of(cls).values() if field.name != "param_dtype"]
    about = doc.partition(">>>")[0].strip()
    gives = outcome(op, *takes).replace("\n", ", ")
    return Entry(
        cls.kind,
        cls.__name__,
        about,
        ", ".join(inputs) or "none",
        ports_of(cls),
        options,
        _layer(op),
        takes,
        gives,
    )


def default_of(field: Field) -> str:
    return (
        "required"
        if field.default is REQUIRED
        else ""
        if field.default is None
        else spell_option(field.default)
    )


def _layer(op: Op) -> str:
    def spelt(value: object) -> str:
        if isinstance(value, Op):
            return _layer(value)
        return f'"{value}"' if isinstance(value, str) and not value.isidentifier() else spell_option(value)

    return f"{{{', '.join([f'op: {op.kind}', *(f'{key}: {spelt(value)}' for key, value in op.options().items())])}}}"


def outcome(op: Op, *templates: str) -> str:
    """The op's output templates under `nx`, a line each, or its errors."""
    report = infer(build(op(*(Input(f"x{index}", template) for index, template in enumerate(templates)))))
    errors = [f"error: {found.message}" for found in report.diagnostics if found.severity == "error"]
    result = report.nodes[report.outputs[0].node].result
    named = [f"{port}: {output}" for port, output in zip(result.ports, result.outputs)]
    return "\n".join(errors or named or [str(result.outputs[0])])


def preview(op: Op, *templates: str) -> None:
    print(outcome(op, *templates))
