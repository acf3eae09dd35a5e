"""Watches the modules and a few functions while JAX traces. A call that fails gets a made-up result, if we have one."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.nests import is_array
from modelviz.graphlib.frontends.jax import library_of
from modelviz.graphlib.frontends.jax.lower import faults
from modelviz.graphlib.frontends.jax.templates import abstract, is_key, template_of
from modelviz.graphlib.frontends.jax.trace import frames
from modelviz.graphlib.frontends.jax.trace.data import Failure, Note
from modelviz.graphlib.frontends.jax.trace.marks import is_opaque, made_up, marked
from modelviz.graphlib.guard.patches import Patches

SCOPE = "modelviz#"
_CONTAINERS = ("Sequential", "MLP", "Lambda", "Bidirectional", "ToNNX", "ToLinen")
_OF_A_LAYER = ("__call__", "attend")
_MOST_FAILURES = 20

_TRACE = jax.make_user_context(None)
"""It is in the key of JAX's caches. So no trace of ours, with its marks and made-up results, is ever used again."""


class Recorder:
    def __init__(self, dims: Mapping[str, Any], has_a_module: bool) -> None:
        self.notes: list[Note] = []
        self.failures: list[Note] = []
        self._dims, self._has_a_module = dims, has_a_module
        self._open: list[tuple[Note, dict[int, tuple[str, type]]]] = []
        """The calls that are running, each with the modules that its own holds."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.get_ident()
        with Patches(lambda: threading.get_ident() == thread) as patches, _TRACE(object()):
            if linen := sys.modules.get("flax.linen"):
                patches.enter_context(linen.intercept_methods(self._linen_call))
            for cls, name in _methods_of_modules():
                patches.replace(cls, name, patches.wrapper(vars(cls)[name], partial(self._method, name)))
            for name in faults.METHODS:
                patches.wrap(jax.core.Tracer, name, partial(self._function, name.strip("_")))
            for name in faults.FUNCTIONS:
                patches.wrap(jax.numpy, name, partial(self._function, name))
            yield

    def attempt(self, call: Callable[[], Any]) -> Any:
        """The equations up to a failure are kept, since the trace then ends as if all were well."""
        self.failures.clear()  # those of Linen's first call, which makes the weights
        try:
            return call()
        except (MemoryError, ModelvizError, jax.errors.UnexpectedTracerError):
            raise
        except Exception as error:
            if not any(each.failure and each.failure.error is error for each in self.failures):
                where = frames.raising(error)
                inner = next(
                    (at for at, (code, _) in enumerate(where) if frames.is_authors(code.co_filename)), 0
                )
                name = frames.called_in(where[:inner]) or "error"
                self.failures.append(Note(name, failure=Failure(error, frames.lines_in(where))))
            return None

    @property
    def _is_in_a_layer(self) -> bool:
        return bool(self._open) and not self._open[-1][0].is_block

    # Modules

    def _linen_call(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        return self._module_call(context.module, context.method_name, call, args, kwargs)

    def _method(self, name: str, real: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._module_call(module, name, partial(real, module), args, kwargs)

    def _module_call(self, module: Any, method: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        cls = type(module)
        maker = next((base for base in cls.__mro__ if method in vars(base)), cls)
        is_stock = home_of(maker).partition(".")[0] in ("flax", "equinox")
        is_block = not is_stock or maker.__name__ in _CONTAINERS
        is_open = bool(self._open) and self._open[-1][0].module is module
        if self._is_in_a_layer or is_open or method == "setup" or (is_stock and method not in _OF_A_LAYER):
            return call(*args, **kwargs)
        note = Note(cls.__name__, self._name_of(module), module, method, is_block, self._lines(), kwargs)
        note.is_outermost = not self._open and self._has_a_module
        with self._noting(note):
            return call(*args, **kwargs) if is_block else self._marked_call(note, call, args, kwargs)

    def _name_of(self, module: Any) -> str | None:
        """Within the nearest module that holds it. A transform makes a copy, which only its class can tell."""
        if library_of(type(module)) == "linen":
            around = next(
                (note.module.path for note, _ in self._open[-1:] if hasattr(note.module, "path")), ()
            )
            return ".".join(module.path[len(around) if module.path[: len(around)] == around else 0 :]) or None
        for _, held in reversed(self._open):
            if id(module) in held:
                return held[id(module)][0]
        alike = [name for _, held in self._open[-1:] for name, cls in held.values() if cls is type(module)]
        return alike[0] if len(alike) == 1 else None

    # Functions

    def _function(self, name: str, real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_a_layer or not frames.is_authors(sys._getframe(2).f_code.co_filename):
            return real(*args, **kwargs)
        if name == "getitem" and faults.is_plain_index(args[1]) and not is_key(args[0]):
            with self._noting(note := Note(name, lines=self._lines(), options={"at": args[1]})):
                return self._marked_call(note, real, args, kwargs)
        try:
            return real(*args, **kwargs)
        except (TypeError, ValueError) as error:
            with self._noting(note := Note(name, lines=self._lines())):
                return self._failed(note, error, *marked((args, kwargs), "in"))

    # Both

    def _lines(self) -> Any:
        return frames.lines_in(frames.running(Recorder.attempt.__code__))

    @contextmanager
    def _noting(self, note: Note) -> Iterator[None]:
        has_parts = note.is_block and library_of(type(note.module)) != "linen"
        self._open.append((note, dict(_modules_in(note.module, "", set())) if has_parts else {}))
        self.notes.append(note)
        try:
            with jax.named_scope(f"{SCOPE}{len(self.notes) - 1}"):
                yield
        finally:
            self._open.pop()

    def _marked_call(self, note: Note, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, named = marked((args, list(kwargs.values())), "in")
        kwargs = dict(zip(kwargs, named))
        note.rank = next((len(each.shape) for each in _arrays_in(args, kwargs)), 0)
        try:
            return marked(call(*args, **kwargs), "out")
        except jax.errors.UnexpectedTracerError:
            raise
        except Exception as error:
            return self._failed(note, error, args, kwargs)

    def _failed(self, note: Note, error: Exception, args: Any, kwargs: Any) -> Any:
        arrays = _arrays_in(args, kwargs)
        lines = (*frames.lines_in(frames.raising(error)), *note.lines)
        failure = Failure(error, tuple(dict.fromkeys(lines)), operands=list(map(template_of, arrays)))
        note.failure, result = faults.explained(note, failure, args, kwargs)
        self.failures.append(note)
        if result is None or len(self.failures) > _MOST_FAILURES:
            raise error
        like = abstract(note.kind, result, self._dims)
        return marked(
            made_up(like.shape, like.dtype, [each for each in arrays if isinstance(each, jax.Array)]), "out"
        )


def _arrays_in(args: Any, kwargs: Mapping[str, Any]) -> Sequence[Any]:
    return [
        each
        for each in jax.tree.leaves((args, list(kwargs.values())), is_opaque)
        if is_array(each) and not is_key(each)
    ]


def _methods_of_modules() -> Iterator[tuple[type, str]]:
    """Of every class of NNX and Equinox. Linen has a hook of its own."""
    waiting = [vars(sys.modules[name])["Module"] for name in ("flax.nnx", "equinox") if name in sys.modules]
    for cls in waiting:
        waiting += [each for each in type.__subclasses__(cls) if each not in waiting]
        is_stock = home_of(cls).partition(".")[0] in ("flax", "equinox")
        if is_stock and ".nn." not in home_of(cls) and cls.__name__ not in _CONTAINERS:
            continue
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and (name in _OF_A_LAYER or not (is_stock or name.startswith("_"))):
                yield cls, name


def _modules_in(value: Any, path: str, seen: set[int]) -> Iterator[tuple[int, tuple[str, type]]]:
    is_module = library_of(type(value)) is not None
    if id(value) in seen or not (is_module or isinstance(value, list | tuple | dict)):
        return
    seen.add(id(value))
    if is_module and path:
        yield id(value), (path, type(value))
    parts = vars(value) if is_module else value if isinstance(value, dict) else dict(enumerate(value))
    for key, part in parts.items():
        is_its_list = key == "layers" and type(value).__name__ == "Sequential" and path
        yield from _modules_in(part, path if is_its_list else f"{path}.{key}".lstrip("."), seen)
