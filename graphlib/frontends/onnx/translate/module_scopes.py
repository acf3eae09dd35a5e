"""The modules that a node came from, as exporters record them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from onnx import NodeProto

from modelviz.graphlib.base import limits
from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.ir.model import Group, Node, Ref


class Module(NamedTuple):
    name: str
    kind: str
    inlined: bool = False
    """A function or a body, whose members are known for certain."""


Path: TypeAlias = tuple[Module, ...]


def path_of(node: NodeProto) -> Path | None:
    """The modules around `node`, outermost first. None if it doesn't say."""
    notes = {entry.key: str(entry.value) for entry in node.metadata_props} if node.metadata_props else {}
    if "pkg.torch.onnx.name_scopes" in notes:  # the first is the model, and the last the node itself
        names, classes = (
            re.findall(r"'([^']*)'", notes.get(f"pkg.torch.onnx.{key}", ""))[1:-1]
            for key in ("name_scopes", "class_hierarchy")
        )
        return _path_in_torch(tuple(names), tuple(classes))
    first = str(node.name).partition(";")[0]  # TensorFlow joins the names of fused nodes
    scopes, slash, _ = first.rpartition("/")
    return _path_in_name(scopes) if slash else None


@lru_cache(maxsize=64)
def _path_in_torch(names: tuple[str, ...], classes: tuple[str, ...]) -> Path:
    return tuple(
        Module(name.removeprefix(f"{outer}."), kind.rpartition(".")[2])
        for outer, name, kind in zip(["", *names], names, classes or names)
    )


@lru_cache(maxsize=64)
def _path_in_name(scopes: str) -> Path:
    return tuple(Module(name, re.sub(r"[._]\d+$", "", name)) for name in scopes.split("/") if name)


def within(outer: Path, own: Path | None) -> Path | None:
    """The path of a node in a body or a function, whose own may repeat the start of `outer`."""
    return (*outer, *(own or ())[len(_common(outer, own or ())) :]) if outer else own


def grouped(nodes: Sequence[Node], paths: dict[str, Path | None]) -> tuple[list[Node], dict[str, Group]]:
    """`nodes` in groups. One that names no module, as an optimiser's don't, joins its users."""
    _fill_in(nodes, paths)
    groups: dict[str, Group] = {}
    ids: dict[Path, str | None] = {(): None}
    taken = Ids(paths)

    def id_of(path: Path) -> str | None:
        if path not in ids:
            parent, (name, kind, _) = id_of(path[:-1]), path[-1]
            id = taken.fresh(f"{parent}/{name}" if parent else name, lambda clashes: "/" * clashes)
            ids[path], groups[id] = id, Group(id, name, kind, parent)
        return ids[path]

    return [node._replace(group=id_of((paths[node.id] or ())[: limits.NESTING])) for node in nodes], groups


def _fill_in(nodes: Sequence[Node], paths: dict[str, Path | None]) -> None:
    """Such a node goes in the module that holds all its users, so weights sit inside their layer."""
    wanted: dict[str, Path | None] = {}
    for node in reversed(nodes):
        if paths[node.id] is None:
            paths[node.id] = wanted.get(node.id)
        if (own := paths[node.id]) is None:
            continue
        path = _before_inlining(own) if node.inputs else ()
        for ref in node.inputs:
            if isinstance(ref, Ref):
                wanted[ref.node] = _common(path, wanted.get(ref.node, path) or ())


@lru_cache(maxsize=64)
def _before_inlining(path: Path) -> Path:
    return tuple(takewhile(lambda module: not module.inlined, path))


def _common(a: Path, b: Path) -> Path:
    return a if a == b else tuple(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(a, b)))
