"""Lists a project's own files: not what git ignores, and no environment or vendored code."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from modelviz.graphlib.base.patterns import lazy_pattern

CODE = (".py", ".ipynb")
_READ = (*CODE, ".md", ".yaml", ".yml", ".json", ".toml")
_INSTALLED = ("node_modules", "site-packages", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_VENDORED = lazy_pattern(r"(?i)(third|3rd)[-_]?party|_?vendor(ed)?|extern(als?)?")
_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")

_Ignores = Callable[[str], bool | None]
"""What one .gitignore says of a path. None if it has no pattern for it."""


def is_searched(folder: str) -> bool:
    name = os.path.basename(folder)
    is_an_environment = any(os.path.exists(os.path.join(folder, mark)) for mark in _ENVIRONMENT_MARKS)
    return not (name.startswith(".") or name in _INSTALLED or is_an_environment)


def root_of(path: str) -> str:
    """The project that holds a file or a folder: the nearest that is marked as one, or else the current folder."""
    whole = Path(os.path.abspath(path))
    own = whole if whole.is_dir() else whole.parent
    marked = (each for each in (own, *own.parents) if any((each / mark).exists() for mark in _ROOT_MARKS))
    too_wide = (Path.home(), *Path.home().parents)
    root = next(
        (each for each in (*marked, Path.cwd()) if own.is_relative_to(each) and each not in too_wide), own
    )
    return str(root) if os.path.isabs(path) else os.path.relpath(root)


def files_in(
    folder: str, is_excluded: Callable[[str], bool], rules: tuple[_Ignores, ...] = ()
) -> Iterator[str]:
    """Code, configs and Markdown, in order."""
    rules = (*_rules_in(folder), *rules)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:  # the search for model files reports it
        return
    for entry in entries:
        path = os.path.normpath(entry.path) if os.path.isabs(folder) else os.path.relpath(entry.path)
        is_a_folder = entry.is_dir(follow_symlinks=False)
        if not (is_a_folder or (entry.name.lower().endswith(_READ) and entry.is_file())) or is_excluded(path):
            continue
        verdicts = (rule(path + os.sep * is_a_folder) for rule in rules)
        if next((each for each in verdicts if each is not None), False):
            continue
        if not is_a_folder:
            yield path
        elif is_searched(path) and not (_VENDORED.fullmatch(entry.name) or os.path.isfile(f"{path}/.git")):
            yield from files_in(path, is_excluded, rules)


def _rules_in(folder: str) -> Iterator[_Ignores]:
    for file in Path(folder, ".gitignore"), Path(folder, ".git/info/exclude"):
        lines = file.read_text("utf-8-sig", "replace").splitlines() if os.access(file, os.R_OK) else []
        if patterns := [line for line in lines if line.strip() and not line.startswith("#")]:
            yield _rule(folder, patterns)


def _rule(folder: str, patterns: list[str]) -> _Ignores:
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines(patterns)
    except ValueError:  # git passes over a pattern that it can't read
        return _rule(folder, [each for each in patterns if each.strip() != "!" and "\\" not in each])
    return lambda path: spec.check_file(os.path.relpath(path, folder) + "/" * path.endswith(os.sep)).include
