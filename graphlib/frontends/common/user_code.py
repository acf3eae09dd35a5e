"""Runs a user's Python, and turns whatever it raises into a diagnostic on their line."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from pathlib import Path

from modelviz.graphlib.base import code_owners
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.edits import Texts
from modelviz.graphlib.base.errors import Malformed, ModelvizError, missing_extra
from modelviz.graphlib.base.wording import did_you_mean, suggesting
from modelviz.graphlib.guard.patches import Patches

_TARGET = "_modelviz_target"


@contextmanager
def user_code(path: str) -> Iterator[None]:
    """While the file at `path` runs, its neighbours can be imported and its command line is empty."""
    start, folder = os.getcwd(), os.path.dirname(os.path.abspath(path))
    roots = [folder, str(_package_of(path)[0]), start]
    loaded, bytecode, search, words = set(sys.modules), sys.dont_write_bytecode, list(sys.path), sys.argv
    sys.path[:] = [folder, *search, *roots[1:]]
    sys.dont_write_bytecode, sys.argv = True, [path]
    try:
        try:
            with Patches(lambda: True) as patches:
                give_whole_paths(patches)
                yield
        finally:
            with suppress(OSError):
                os.chdir(start)
    except (Malformed, ModelvizError):
        raise
    except (Exception, SystemExit) as error:
        for name in "torch", "transformers", "jax":
            # Where the package is missing, a folder of that name is imported in its place.
            hollow = name in sys.modules and not getattr(sys.modules[name], "__file__", None)
            if hollow or (isinstance(error, ModuleNotFoundError) and error.name == name):
                raise missing_extra(name, f"{path} imports {name}, so it") from None
        raise as_malformed(error, path) from None
    finally:
        sys.dont_write_bytecode, sys.argv = bytecode, words
        own = [name for name in set(sys.modules) - loaded if _is_neighbour(name, roots)]
        for name in own:  # the next file may have other neighbours of the same names
            del sys.modules[name]
        sys.path[:] = search


def give_whole_paths(patches: Patches) -> None:
    """A file is compiled under the path that was typed, for messages. Libraries expect what `import` would give."""
    import inspect  # a check of a model file never needs it

    start = os.getcwd()

    def whole_path(getfile: Callable[[object], str], item: object) -> str:
        file = getfile(item)
        return file if file.startswith("<") else os.path.join(start, file)

    patches.wrap(inspect, "getfile", whole_path)


def _package_of(path: str) -> tuple[Path, str]:
    """The folder that holds the file's package, and the package's name, for its relative imports."""
    folder = top = Path(path).absolute().parent
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    return top.parent, ".".join(folder.relative_to(top.parent).parts)


def _is_neighbour(name: str, roots: list[str]) -> bool:
    members = getattr(sys.modules[name], "__dict__", {})
    if name == _TARGET:
        return True
    has_parent = "." not in name or name.rpartition(".")[0] in sys.modules  # not if that failed to import
    is_namespace = has_parent and members.get("__spec__") and not members.get("__file__")
    file = next(iter(members.get("__path__", ())), "") if is_namespace else members.get("__file__") or ""
    top = name.partition(".")[0]
    return any(is_users(file, root) and file.startswith(os.path.join(root, top)) for root in roots)


def imported_by(path: str) -> set[str]:
    """The packages that the file imports, itself or through its neighbours, without running anything."""
    packages: set[str] = set()
    waiting, seen = [Path(path)], {path}
    while waiting:
        for name in re.findall(
            r"(?:\bfrom|\bimport(?: [\w, ]*,)?) +\.?(\w[\w.]*)", waiting.pop().read_text("latin-1")
        ):
            packages.add(name.partition(".")[0])
            neighbour = Path(path).parent.joinpath(*name.split("."))
            files = (Path(f"{neighbour}.py"), neighbour / "__init__.py") if name not in seen else ()
            waiting += filter(Path.is_file, files)
            seen.add(name)
    return packages


def new_module(path: str) -> types.ModuleType:
    """The module in which to run the file. Its `if __name__ == "__main__"` part will stay idle."""
    module = types.ModuleType(_TARGET)
    module.__package__ = _package_of(path)[1]
    module.__file__ = os.path.abspath(path)
    sys.modules[module.__name__] = module
    return module


@contextmanager
def edited(texts: Texts) -> Iterator[None]:
    """While this lasts, `run_file` and `import` read these texts in place of the files'."""

    def get_code(real: Callable[..., object], loader: SourceFileLoader, name: str) -> object:
        if (data := texts.get(os.path.realpath(loader.path))) is None:
            return real(loader, name)
        linecache.cache[loader.path] = len(data), None, decode_source(data).splitlines(True), loader.path
        return loader.source_to_code(data, loader.path)

    with Patches(lambda: True) as patches:
        if texts:
            patches.wrap(SourceFileLoader, "get_code", get_code)
        yield


def run_file(path: str, module: types.ModuleType, texts: Texts) -> None:
    if os.path.realpath(path) in texts:
        code = SourceFileLoader(module.__name__, path).get_code(module.__name__)
    else:
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
    assert code
    linecache.getlines(path)  # now, while a relative path still leads to it
    exec(code, vars(module))


def is_users(file: str, folder: str) -> bool:
    """Whether `file` is the user's own code under `folder`, as opposed to an installed package."""
    if not file or file.startswith("<"):
        return False
    file = os.path.abspath(file)
    is_installed_there = code_owners.within_library(file) and code_owners.within_library(folder)
    return file.startswith(os.path.join(folder, "")) and bool(
        code_owners.is_users(file) or is_installed_there
    )


def as_malformed(error: BaseException, path: str) -> Malformed:
    import traceback  # a check of a model file never needs it

    if isinstance(error, SyntaxError):
        at = Location(error.filename or path, error.lineno, error.offset)
        return Malformed("python", f"{type(error).__name__}: {error.msg}", at)
    folder = os.path.dirname(os.path.abspath(path))
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename, folder)
    ]
    at = Location(path)
    if frames:
        frame = frames[-1]
        end = frame.end_colno + 1 if frame.end_colno and frame.end_lineno == frame.lineno else None
        at = Location(frame.filename, frame.lineno, (frame.colno or 0) + 1, end)
    message, _, hint = str(error).partition("; did you mean ")
    help = hint and f"did you mean {hint}"
    if words := re.search(r"'(\w+)'; did you mean '(\w+)'\?$", str(error)):
        help = suggesting(help, words[1], [words[2]])
    if isinstance(error, SystemExit):
        message = "the file exits as it is loaded"
        help = (
            'put its script under if __name__ == "__main__", or give its flags defaults: it is run with none'
        )
    elif isinstance(error, AttributeError) and error.name:
        help = did_you_mean(error.name, dir(error.obj)) or ""
    elif isinstance(error, NameError) and error.name:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        help = did_you_mean(error.name, (*innermost.f_locals, *innermost.f_globals)) or ""
    return Malformed("python", f"{type(error).__name__}: {message}", at, help or getattr(error, "help", None))


def literal(value: object) -> object:
    """Text from the command line as the Python value that it spells, or else as it is."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval({"true": "True", "false": "False", "null": "None"}.get(value, value))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value
