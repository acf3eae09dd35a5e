"""Finds the calls that build a class, in code and in a README, and the calls of what they build."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

from modelviz.graphlib.load.project import slices
from modelviz.graphlib.load.project.importer import Importer
from modelviz.graphlib.load.project.scope import Scope
from modelviz.graphlib.load.project.stand_in import StandIn


class Site(NamedTuple):
    """An expression, and where it stands."""

    node: Any
    path: str
    tree: ast.Module
    outer: Scope
    skipped: int = 0
    """For a call, how many of its first arguments are not the model's."""

    def leading_here(self) -> list[tuple[list[Any], Any]]:
        return list(slices.leading_to(self.tree.body, lambda each: _holds(each, self.node)))

    def scope(self, importer: Importer, config_for: Callable[[str], Any], after: bool = False) -> Scope:
        """The names as they are when it runs, or with `after`, at the end of its block."""
        steps = self.leading_here()
        shared = slices.DEFINITIONS | slices.IMPORTS  # a class must be the same one for every site
        statements = [
            each for each in steps[0][0] if not (isinstance(each, shared) or slices.is_main_guard(each))
        ]
        given: dict[str, Callable[[], Any]] = {}
        unknown = partial(StandIn, "it hangs on the project's data", importer.doubts)
        for (_, holder), (before, _) in zip(steps, steps[1:]):
            if isinstance(holder, ast.FunctionDef):
                statements = []
                given |= _arguments_of(holder, self.outer, config_for, unknown)
            targets = [
                getattr(holder, "target", None),
                *(each.optional_vars for each in getattr(holder, "items", ())),
            ]
            given |= {name: unknown for each in targets if each for name in slices.roots_of(each)}
            statements += before if not isinstance(holder, ast.ClassDef) else []
        if after:
            block = self.tree.body if len(steps) == 1 else _block_with(steps[-2][1], steps[-1][1])
            statements += block[block.index(steps[-1][1]) :]
        names: dict[str, Any] = {
            key: self.outer.names[key] for key in ("__name__", "__file__") if key in self.outer.names
        }
        return Scope(
            self.outer.file, statements, names, self.outer["__import__"], importer.doubts, self.outer, given
        )

    def uses(self) -> Iterator[Site]:
        """For a call that builds a model: the calls of the variable that it is kept in."""
        steps = self.leading_here()
        if not isinstance(statement := steps[-1][1], ast.Assign):
            return
        name = ast.unparse(statement.targets[0])
        kind = ast.ClassDef if name.startswith("self.") else ast.FunctionDef
        around = next((each for _, each in reversed(steps) if isinstance(each, kind)), self.tree)
        nodes = [each for each in ast.walk(around) if kind is ast.ClassDef or _is_after(each, statement)]
        again = [each for each in nodes if isinstance(each, ast.Assign) and each is not statement]
        again = [
            each
            for each in again
            if ast.unparse(each.targets[0]) == name and name not in ast.unparse(each.value)
        ]
        for node in sorted(
            (each for each in nodes if isinstance(each, ast.Call)), key=lambda each: each.lineno
        ):
            called = ast.unparse(node.func)
            if any(_is_after(node, each) for each in again):
                continue
            if called in (name, f"{name}.forward"):
                yield self._replace(node=node)
            elif called == f"{name}.init" and len(node.args) > 1:  # Flax Linen's, which takes a key first
                yield self._replace(node=node, skipped=1)


def calls_of(name: str, importer: Importer, near: str) -> Iterator[Site]:
    """The calls of anything of this name, those nearest to the file `near` first, and those in tests last."""
    sources = importer.sources
    for path in sorted(
        sources.mentioning(name), key=lambda path: ("test" in path.lower(), -nearness(path, near))
    ):
        is_a_document = path.lower().endswith(".md")
        for tree in sources.examples(path) if is_a_document else [sources.tree(path)]:
            nodes = list(ast.walk(tree))
            names = {
                name,
                *(each.asname for each in nodes if isinstance(each, ast.alias) and each.name == name),
            }
            calls = [
                each
                for each in nodes
                if isinstance(each, ast.Call) and _last_name(each.func) in names - {None}
            ]
            if calls:
                outer = importer.scope_for(path, tree) if is_a_document else importer.scope_of(path)
                sites = (
                    Site(call, path, tree, outer) for call in sorted(calls, key=lambda call: call.lineno)
                )
                yield from (site for site in sites if not _is_meant_to_fail(site))


def nearness(one: str, other: str) -> int:
    """How many leading parts two paths share."""
    pairs = list(zip(PurePath(one).parts, PurePath(other).parts))
    return next((at for at, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _last_name(node: ast.expr) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _holds(statement: Any, node: Any) -> bool:
    """By identity, since the earlier imports of an example have lines of their own."""
    is_near = (
        statement.lineno - len(getattr(statement, "decorator_list", ()))
        <= node.lineno
        <= statement.end_lineno
    )
    return bool(is_near) and any(each is node for each in ast.walk(statement))


def _is_after(node: ast.AST, statement: ast.stmt) -> bool:
    return getattr(node, "lineno", 0) > (statement.end_lineno or 0)


def _block_with(holder: ast.stmt, statement: ast.stmt) -> list[ast.stmt]:
    return next(
        block for _, block in ast.iter_fields(holder) if isinstance(block, list) and statement in block
    )


def _is_meant_to_fail(site: Site) -> bool:
    holders = [each for _, each in site.leading_here()]
    items = (ast.unparse(item) for each in holders if isinstance(each, ast.With) for item in each.items)
    return not holders or any("raises" in item.lower() for item in items)


def _arguments_of(
    function: ast.FunctionDef, outer: Scope, config_for: Callable[[str], Any], unknown: Callable[[], Any]
) -> dict[str, Callable[[], Any]]:
    declared = function.args
    ordered = [*declared.posonlyargs, *declared.args]
    defaults = [
        *zip(reversed(ordered), reversed(declared.defaults)),
        *zip(declared.kwonlyargs, declared.kw_defaults),
    ]

    def value_of(name: str) -> Any:
        default = next((value for each, value in defaults if each.arg == name), None)
        return outer.evaluate(default) if default else config_for(name) or unknown()

    given: dict[str, Callable[[], Any]] = {
        each.arg: partial(value_of, each.arg) for each in (*ordered, *declared.kwonlyargs)
    }
    given |= {declared.vararg.arg: tuple} if declared.vararg else {}
    return given | ({declared.kwarg.arg: dict} if declared.kwarg else {})
