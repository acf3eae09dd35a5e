"""Finds the module classes in a project's syntax trees, and which of them builds which."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.notebooks import is_notebook, read_notebook
from modelviz.graphlib.load.project.files import CODE

_BASES = re.compile(
    r"(torch\.)?nn\.(?!Param)[A-Z]\w+|(.*\.)?((Lightning|Script)?Module(List|Dict)?|Sequential)"
)
_IMPORTS_TORCH = re.compile(r"\b(import|from)\b.*\b(torch|lightning|pytorch_lightning|transformers|timm)\b")
_IMPORTS_JAX = re.compile(r"(?m)^\s*(import|from)\s+(flax|equinox)\b")
_HAS_A_CLASS = re.compile(r"(?m)^\s*class\s")
_PYTHON_BLOCK = re.compile(r"(?ms)^[ \t]*```+ *py(?:thon3?)?\s*?\n(.*?)^[ \t]*```")


class ModuleClass(NamedTuple):
    path: str
    name: str
    line: int


class Sources:
    """A project's files. Each is read and parsed once, and only if it is asked for."""

    def __init__(self, root: str, paths: Sequence[str]) -> None:
        self.root, self.paths = root, paths
        self.problems: dict[str, str] = {}
        """Why each of these files can't be read."""
        self.words: set[str] = set()
        """Those that `mentioning` has been asked for."""
        self._texts: dict[str, str] = {}
        self._trees: dict[str, ast.Module] = {}

    @cached_property
    def code(self) -> list[str]:
        return [path for path in self.paths if path.lower().endswith(CODE)]

    def text(self, path: str) -> str:
        if path not in self._texts:
            try:
                self._texts[path] = _read(path)
            except (OSError, ValueError, SyntaxError) as error:
                self._texts[path], self.problems[path] = "", getattr(error, "strerror", None) or str(error)
        return self._texts[path]

    def tree(self, path: str) -> ast.Module:
        if path not in self._trees:
            try:
                self._trees[path] = _parsed(self.text(path))
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                line = f"line {error.lineno}: " if isinstance(error, SyntaxError) else ""
                self._trees[path], self.problems[path] = (
                    ast.Module([], []),
                    line + getattr(error, "msg", str(error)),
                )
        return self._trees[path]

    def mentioning(self, word: str) -> list[str]:
        """The code and the Markdown files that hold `word`."""
        self.words.add(word)
        return [
            path for path in self.paths if path.lower().endswith((*CODE, ".md")) and word in self.text(path)
        ]

    def unparsed(self) -> Iterator[tuple[str, str]]:
        """Each code file that is no Python, and why."""
        for path in self.code:
            self.tree(path)
            yield from [(path, self.problems[path])] if path in self.problems else ()

    def examples(self, path: str) -> Iterator[ast.Module]:
        """The Python blocks of a Markdown file, each after the imports of those before it."""
        imports: list[ast.stmt] = []
        for block in _PYTHON_BLOCK.findall(self.text(path)):
            with suppress(SyntaxError, ValueError, RecursionError):
                tree = _parsed(re.sub(r"(?m)^(>>>|\.\.\.) ", "", textwrap.dedent(block)))
                own = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
                names = {alias.asname or alias.name for each in own for alias in each.names}
                earlier = (
                    each for each in imports if names.isdisjoint(a.name for a in getattr(each, "names", ()))
                )
                yield ast.Module([*earlier, *tree.body], [])
                imports += own


class Index:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.nodes: dict[ModuleClass, ast.ClassDef] = {}
        """Every module class, abstract ones too."""
        waiting = [
            (path, node)
            for path in sources.code
            if _HAS_A_CLASS.search(sources.text(path))
            for node in classes_in(sources.tree(path)).values()
        ]
        names: set[str] = set()
        while found := [(path, node) for path, node in waiting if self._is_a_module(path, node, names)]:
            self.nodes.update({ModuleClass(path, node.name, node.lineno): node for path, node in found})
            names.update(node.name for _, node in found)
            waiting = [
                (path, node)
                for path, node in waiting
                if ModuleClass(path, node.name, node.lineno) not in self.nodes
            ]

    def _is_a_module(self, path: str, node: ast.ClassDef, known: Collection[str]) -> bool:
        bases = [ast.unparse(base) for base in node.bases]
        if any(base.rpartition(".")[2] in known for base in bases):
            return True
        forward = method_of(node, "forward")
        runs = forward and not forward.decorator_list and set(bases) - {"object", "ABC", "Protocol"}
        looks_like_one = runs or any(map(_BASES.fullmatch, bases))
        text = self.sources.text(path)
        is_of_a_library = _IMPORTS_TORCH.search(text) or _IMPORTS_JAX.search(text)
        return bool(looks_like_one and (is_of_a_library or (forward and "import *" in text)))

    @cached_property
    def classes(self) -> list[ModuleClass]:
        """Those that can be run: not a base that leaves `forward` to its subclasses."""
        bases = {ast.unparse(base).rpartition(".")[2] for node in self.nodes.values() for base in node.bases}
        return sorted(
            (
                each
                for each, node in self.nodes.items()
                if not _is_abstract(node, each.name in bases, uses_jax(self.sources, each))
            ),
            key=lambda each: (each.path, each.line),
        )

    def outermost(self, classes: Iterable[ModuleClass]) -> list[ModuleClass]:
        """Those that none of the others builds. If they all build each other, all of them."""
        classes = list(classes)
        inner = {part for each in classes for part in self.parts[each]}
        return [each for each in classes if each not in inner] or classes

    @cached_property
    def parts(self) -> dict[ModuleClass, set[ModuleClass]]:
        """The classes that each one names. A name means the class in its own file, or else any of that name."""
        by_name: dict[str, list[ModuleClass]] = {}
        for each in self.nodes:
            by_name.setdefault(each.name, []).append(each)
        parts = {}
        for each, node in self.nodes.items():
            tree = self.sources.tree(each.path)
            functions = {one.name: one for one in tree.body if isinstance(one, ast.FunctionDef)}
            words = _words_in(node.body)
            words |= _words_in([functions[word] for word in words & functions.keys()])
            parts[each] = {
                part
                for word in words & by_name.keys() - {each.name}
                for part in [one for one in by_name[word] if one.path == each.path] or by_name[word]
            }
        return parts


def uses_jax(sources: Sources, subject: ModuleClass) -> bool:
    """Whether it is a module of Flax or Equinox, judged by its source. Such a file may use PyTorch for its data."""
    text = sources.text(subject.path)
    if not any(word in text for word in ("jax", "flax", "equinox")):
        return False
    if not _IMPORTS_TORCH.search(text):
        return bool(_IMPORTS_JAX.search(text) or re.search(r"(?m)^(import|from) jax\b", text))
    node = classes_in(sources.tree(subject.path)).get(subject.name)
    return bool(_IMPORTS_JAX.search(text) and node and not method_of(node, "forward"))


def classes_in(tree: ast.Module) -> dict[str, ast.ClassDef]:
    """Of several with one name, the last. One at the top level comes before any that is nested."""
    nested = (node for node in _statements(tree) if isinstance(node, ast.ClassDef))
    return {node.name: node for node in (*nested, *tree.body) if isinstance(node, ast.ClassDef)}


def method_of(node: ast.ClassDef, name: str) -> ast.FunctionDef | None:
    return next((each for each in node.body if isinstance(each, ast.FunctionDef) and each.name == name), None)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for field in "body", "handlers", "orelse", "finalbody":
        for child in getattr(node, field, ()):
            yield child
            yield from _statements(child)


def _is_abstract(node: ast.ClassDef, has_subclasses: bool, is_jax: bool) -> bool:
    if not (forward := method_of(node, "__call__" if is_jax else "forward")):
        is_plain = all(
            ast.unparse(base).endswith(("Module", "ABC", "PreTrainedModel")) for base in node.bases
        )
        return has_subclasses and is_plain
    idle = (each for each in forward.body if not isinstance(getattr(each, "value", None), ast.Constant))
    return all(isinstance(each, ast.Pass | ast.Raise) for each in idle)


def _words_in(statements: Iterable[ast.stmt]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name)
        or (isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "nn")
    }


def _read(path: str) -> str:
    if Path(path).stat().st_size > limits.FILE_BYTES * (8 if is_notebook(path) else 1):
        raise ValueError("it is past the limit on a file's size")
    if is_notebook(path):
        return read_notebook(path).code
    data = Path(path).read_bytes()
    return decode_source(data) if path.lower().endswith(".py") else data.decode("utf-8-sig", "replace")


def _parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as a bad escape in a docstring
        return ast.parse(text)
