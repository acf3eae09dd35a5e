"""The whole file: the model's class, the ties between its weights, and whatever its code needs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.inputs import Source, size_names
from modelviz.graphlib.export.pytorch import text
from modelviz.graphlib.export.pytorch.blocks import BlockWriter, Export, Member
from modelviz.graphlib.export.pytorch.classes import Classes, CodeLine
from modelviz.graphlib.export.pytorch.ops.site import Expression, NoTranslation, torch_dtype
from modelviz.graphlib.export.pytorch.symbols import Pin, Symbols, VarKey
from modelviz.graphlib.export.pytorch.variables import Variables
from modelviz.graphlib.frontends.native.declaration import Body
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.parse_template import split_items
from modelviz.graphlib.shapes.tensor import Tensor

_IMPORTS = {"math": "import math\n", "torch": "import torch", "F": "import torch.nn.functional as F"}


def as_pytorch(body: Body, report: Report, source: str) -> str:
    """The code of a model file that has no errors. `body` is the file as it is written."""
    if not report.outputs:
        raise ModelvizError(f"can't export {source} to PyTorch: it returns no tensor")
    pinned: frozenset[VarKey] = frozenset()
    while True:
        try:
            return _file(_classes(body, report, Symbols(size_names(report.model), pinned)), report, source)
        except Pin as pin:
            pinned |= pin.keys
        except NoTranslation as reason:
            raise ModelvizError(f"can't export {source} to PyTorch: {reason}") from None


def _classes(body: Body, report: Report, symbols: Symbols) -> list[str]:
    names = Variables(symbols, None, {})
    names.codes.update({name: str(symbols.from_report(size)) for name, size in symbols.size_names.items()})
    variables = Variables(symbols, None, body.written.get("vars") or {}, names)
    for name in body.written.get("vars") or ():  # so that the arguments come in the file's order
        variables.lookup(name)
    dtype = _one_dtype(report)
    export = Export(report, symbols, Classes(symbols), variables, dtype is not None)
    writer = BlockWriter(export, body, "", variables)
    for layer in body.layers:
        if isinstance(layer.what, Source):
            x = report.nodes[layer.name].result.outputs[0]
            written = _sizes_written(body.written["inputs"][layer.name], x)
            shape = tuple(variables.size(item, dim.size) for item, dim in zip(written, x.dims))
            is_kept = layer.name in text.LOOK_LIKE_DIGITS
            writer.take(
                layer.name,
                Expression(
                    layer.name if is_kept else writer.draft.locals.new(layer.name, "input_"), x, shape
                ),
            )
    writer.write()
    writer.draft.making += map(CodeLine, _ties(report, writer.members, symbols))
    if dtype:
        writer.draft.making.append(CodeLine(f"self.to({torch_dtype(dtype)})"))
    outputs = listed((output.name for output in report.outputs), most=12) if len(report.outputs) > 1 else None
    writer.draft.about = (
        f"{report.model.name}, with {report.parameters:,} trainable parameters by default.",
        body.written.get("description"),
        outputs and f"It returns {outputs}.",
    )
    export.classes.add(None, writer.draft)
    return export.classes.texts


def _sizes_written(template: object, x: Tensor) -> list[object]:
    template = template.get("shape") if isinstance(template, Mapping) else template
    items = template if isinstance(template, list) else split_items(str(template).partition("[")[2][:-1])
    return (
        [str(item).rpartition("=")[2] for item in items]
        if len(items) == len(x.dims)
        else [None] * len(x.dims)
    )


def _one_dtype(report: Report) -> str | None:
    """The dtype of all the weights and constants that `Module.to` converts, unless that is f32."""
    found = {param.dtype for entry in report.nodes.values() for param in entry.result.params}
    constants = (entry for entry in report.nodes.values() if entry.node.op.kind == "constant")
    found |= {entry.result.outputs[0].dtype for entry in constants} & dtypes.INEXACT
    return found.pop() if len(found) == 1 and found != {"f32"} else None


def _ties(report: Report, members: Mapping[str, Member], symbols: Symbols) -> Iterator[str]:
    for id, entry in report.nodes.items():
        if entry.node.shares and entry.result.params:
            owner = report.nodes[entry.node.shares]
            (own, counts), (theirs, more) = _path(members, id), _path(members, owner.node.id)
            if own == theirs:
                continue
            symbols.pin((counts, more))
            if _build(entry) == _build(owner):
                yield f"self{own} = self{theirs}"
            elif entry.node.op.family in ("weights", "norm") and entry.node.op.kind != "batch_norm":
                has_bias = all(len(each.result.params) > 1 for each in (entry, owner))
                yield from (
                    f"self{own}.{name} = self{theirs}.{name}" for name in ("weight", "bias")[: 1 + has_bias]
                )
            else:
                raise NoTranslation(f"{id} shares the weights of {owner.node.id}, but has other options")


def _build(entry: NodeReport) -> object:
    """What decides which module a layer becomes."""
    options = entry.node.op.options()
    return entry.node.op.kind, {key: options[key] for key in options if key != "activation"}


def _path(members: Mapping[str, Member] | None, id: str) -> tuple[str, list[object]]:
    """The attributes that lead to a node's module, and the lengths of the lists on the way."""
    if not id or members is None:
        return "", []
    name = max((name for name in members if f"{id}/".startswith(f"{name}/")), key=len)
    member, rest = members[name].same_as or members[name], id[len(name) + 1 :]
    code = f".{member.attribute}"
    if member.count is not None:
        copy, _, rest = rest.partition("/")
        code += f"[{copy}]"
    inside, counts = _path(member.members, rest)
    return code + inside, [member.count, *counts]


def _file(classes: list[str], report: Report, source: str) -> str:
    parts = list(classes)
    for name, helper in reversed(text.helpers().items()):
        if name in text.names_in("\n\n".join(parts)):
            parts.insert(0, helper)
    used = text.names_in("\n\n".join(parts))
    imports = [line for name, line in _IMPORTS.items() if name in used]
    about = (
        f"Exported by modelviz from {PurePath(source).name}.",
        "The comments give shapes for the default arguments, and in a block for its first use.",
    )
    head = [*text.docstring(about, ""), "", *imports, "from torch import Tensor, nn"]
    return re.sub(r"(?m) +$", "", "\n\n\n".join(["\n".join(head), *parts])) + "\n"
