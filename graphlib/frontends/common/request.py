"""What a caller changes about a model as it is loaded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from modelviz.graphlib.base.edits import Texts
from modelviz.graphlib.base.errors import BadValue, ModelvizError, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.engine.inputs import Source, bind_names
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import REST, Tensor

POSITION = "#"
"""An input that is given by position is named `#0`, `#1` and so on, until the model's names are known."""


class Script(NamedTuple):
    """How `modelviz run` starts its target."""

    arguments: tuple[str, ...]
    is_module: bool


class Request(NamedTuple):
    inputs: Mapping[str, Tensor] = {}
    """From `--input`: templates in place of the model's own."""
    vars: Mapping[str, object] = {}
    """From `--set`, as text; from Python, any value."""
    values: Mapping[str, object] = {}
    """Arguments of a PyTorch module that are no tensors, and the batches that hold some of `inputs`."""
    as_batch: Request | None = None
    """The other reading of what Python gave: a dict or a tuple may be the arguments, or a single one."""
    weights: str | None = None
    """From `--weights`: a checkpoint to compare with the model."""
    script: Script | None = None
    """The target is a training script, to be run for real."""
    allow_write: tuple[str, ...] = ()
    """From `--allow-write`: the paths where the writes of a Python model are real."""
    causal: str | None = None
    """From `--causal`: the name of the inputs' axis along which no output may depend on a later position."""
    no_witness: bool = False
    """From `--no-witness`: make no real run."""
    to_export: bool = False
    """The lowerings will be written out, so they are worth more work to make exact."""
    is_unlisted: bool = False
    """Nobody named this class, so it is built and called as its project does, or else passed over."""
    texts: Texts = {}
    """An editor's unsaved buffer, or a file with a fix that is being proved."""


def read_overrides(inputs: Mapping[str, object]) -> dict[str, Tensor]:
    """The templates that `--input` or `inputs=` gives."""
    templates = {}
    for name, value in inputs.items():
        try:
            templates[name] = read_template(value)
        except BadValue as bad:
            raise ModelvizError(
                f"input {quote(name)}: {bad.message}" + (f"; {bad.help}" if bad.help else "")
            ) from None
    return templates


def with_inputs(model: Model, templates: Mapping[str, Tensor]) -> Model:
    """`model` with other templates for some inputs.

    A name that a new template fixes is fixed everywhere: with `tokens=i32[2, 16]` in place of
    `i32[batch, seq]`, a mask of `[batch, seq]` is `[2, 16]` too.
    """
    if not templates or not model.parsed:
        return model
    sources = {node.id: node.op for node in model.nodes if isinstance(node.op, Source)}
    positions = {f"{POSITION}{at}": name for at, name in enumerate(sources)}
    templates = {name if name in sources else positions.get(name, name): t for name, t in templates.items()}
    for name in templates:
        if name not in sources:
            hint = did_you_mean(name, sources) or f"its inputs are: {listed(sources) or 'none'}"
            raise NoSuchName(f"{model.path or model.name} has no input {quote(name)}; {hint}", "inputs", name)
    bound = bind_names([(sources[name].template, template) for name, template in templates.items()])
    bound = {name: size for name, size in bound.items() if size is not UNKNOWN}
    ops = {}
    for name, source in sources.items():
        old = source.template
        if name in templates:
            new = templates[name]._replace(optional=old.optional)
            if new.rank == old.rank and new.rank and not any(dim.name for dim in new.dims):
                new = new._replace(dims=tuple(a._replace(name=b.name) for a, b in zip(new.dims, old.dims)))
        else:
            dims = (
                dim if dim is REST else dim._replace(size=sizes.substitute(dim.size, bound))
                for dim in old.dims
            )
            new = old._replace(dims=tuple(dims))
        ops[name] = source if new == old else Source(new, source.declared or old)
    return model._replace(
        nodes=[node._replace(op=ops[node.id]) if node.id in ops else node for node in model.nodes]
    )


def refuse_vars(request: Request, reason: str) -> None:
    for name in request.vars:
        raise NoSuchName(f"can't set {quote(name)}: {reason}", "vars", name)


def refuse_values(request: Request) -> None:
    for name, value in request.values.items():
        if name not in request.inputs:
            try:
                read_overrides({name: value})
            except ModelvizError as error:
                raise NoSuchName(str(error), "inputs", name) from None
            raise NoSuchName(f"input {quote(name)}: {quote(repr(value))} is not a template", "inputs", name)
