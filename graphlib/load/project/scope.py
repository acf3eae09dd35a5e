"""A module, or the inside of a function, whose statements run only when a name that they bind is needed.

So a script's training, downloads and clean-up never run, and nor do the imports that only they use.
"""

from __future__ import annotations
import __future__

import ast
import builtins
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.load.project import slices
from modelviz.graphlib.load.project.guessed_arguments import guess_for_a_size
from modelviz.graphlib.load.project.stand_in import Doubts, StandIn, reason_of

_FLAGS = __future__.annotations.compiler_flag
"""An annotation is never worked out, so it needs no import."""
_READ_BY_DATACLASSES = ("ClassVar", "InitVar", "KW_ONLY", "typing", "dataclasses")


class Scope(dict[str, Any]):
    """It takes the place of `__builtins__`, which is where Python looks for a name that the globals lack."""

    def __init__(
        self,
        file: str,
        statements: Sequence[ast.stmt],
        names: dict[str, Any],
        import_: Callable[..., Any],
        doubts: Doubts,
        outer: Scope | None = None,
        given: Mapping[str, Callable[[], Any]] = {},
    ) -> None:
        """`given` works out the names that no statement sets, such as a function's arguments."""
        self.file, self.names, self.doubts = file, names, doubts
        self.is_doubtful = False
        """One of its names hangs on a guess."""
        self._statements, self._outer, self._given = statements, outer, dict(given)
        self._waiting: dict[str, list[tuple[int, ast.stmt]]] = {}
        self._done: set[tuple[int, str]] = set()
        self._running: list[int] = []
        self._unfinished: list[str] = []
        self._index()
        self.update(
            {name: each for name, each in vars(builtins).items() if not self.binds(name)}, __import__=import_
        )
        names["__builtins__"] = self

    def _index(self) -> None:
        own = [each for each in self._statements if not slices.is_main_guard(each)]
        main = [
            each for guard in self._statements if slices.is_main_guard(guard) for each in vars(guard)["body"]
        ]
        everywhere = {name for each in own for name in slices.bound_by(each)} - {slices.PARSER}
        for at, statement in enumerate((*own, *main)):
            for name in slices.bound_by(statement) - (everywhere if at >= len(own) else set()):
                self._waiting.setdefault(name, []).append((at, statement))

    def binds(self, name: str) -> bool:
        return name in self._waiting or name in self._given or bool(self._outer and self._outer.binds(name))

    def __bool__(self) -> bool:
        return True

    def __missing__(self, name: str) -> Any:
        if name in self._given:
            self.names[name] = self._given.pop(name)()
        if name in self._waiting:
            self._bind(name)
            if name in self._changed_in_loops:
                self.is_doubtful = True
        if name not in self.names and not name.startswith("__"):
            self._look_behind_stars(name)
        if name in self.names:
            return self.names[name]
        if self._outer:
            return self._outer.value_of(name)
        if hasattr(builtins, name):
            return getattr(builtins, name)
        if name in self._set_in_loops:
            return StandIn(f"{name} is set in a loop, which is not run", self.doubts)
        raise KeyError(name)

    def value_of(self, name: str) -> Any:
        """Raises `KeyError`."""
        return self.names[name] if name in self.names else self[name]

    def evaluate(self, expression: ast.expr) -> Any:
        code = compile(ast.fix_missing_locations(ast.Expression(expression)), self.file, "eval", _FLAGS, True)
        return eval(code, self.names)

    def has_doubts(self) -> bool:
        return self.is_doubtful or bool(self._outer and self._outer.has_doubts())

    def define_all(self) -> None:
        """For code that finds a class by its name in `globals()`, or in a registry that a decorator fills."""
        for statement in self._statements:
            if isinstance(statement, slices.DEFINITIONS):
                self.value_of(statement.name)

    def _bind(self, name: str) -> None:
        """While a statement runs, it sees a name as the statements before it left it. The rest follow after it."""
        binders = self._waiting[name]
        earlier = [each for each in binders if self._running and each[0] < self._running[-1]]
        for at, statement in earlier or ([] if self._outer and self._running else binders):
            self._run(at, statement, name)
        if earlier and len(earlier) < len(binders):
            self._unfinished.append(name)
        while self._unfinished and not self._running:
            self._bind(self._unfinished.pop())

    def _run(self, at: int, statement: ast.stmt, name: str) -> None:
        is_whole = not (hasattr(statement, "body") or isinstance(statement, slices.IMPORTS))
        if (key := (at, "" if is_whole else name)) in self._done:
            return
        self._done.add(key)
        self._running.append(at)
        doubts = self.doubts.count
        try:
            self._prepare_for(statement)
            exec(
                compile(ast.Module([slices.sliced(statement, name)], []), self.file, "exec", _FLAGS, True),
                self.names,
            )
        except (Exception, SystemExit) as error:
            if isinstance(error, ModelvizError | MemoryError):
                raise
            for each in slices.bound_by(statement) if is_whole else [name]:
                self.names.setdefault(each, StandIn(reason_of(error), self.doubts))
            self.doubts.count += not isinstance(statement, slices.IMPORTS | ast.Expr)
        finally:
            self._running.pop()
        for each in slices.bound_by(statement) if isinstance(statement, ast.Assign) else ():
            if isinstance(self.names.get(each), StandIn) and (size := guess_for_a_size(each)):
                self.names[each] = size
                self.doubts.count += 1
        self.is_doubtful |= self.doubts.count > doubts

    def _prepare_for(self, statement: ast.stmt) -> None:
        text = ast.unparse(statement) if isinstance(statement, ast.Assign | ast.Return) else ""
        if "parse_" in text and slices.PARSER in self._waiting:
            self._bind(slices.PARSER)
        if isinstance(statement, ast.ClassDef) and statement.decorator_list:
            for name in self._waiting.keys() & _READ_BY_DATACLASSES:
                self.value_of(name)

    def _look_behind_stars(self, name: str) -> None:
        stars = (node for _, each in self._waiting.get(slices.STAR, ()) for node in ast.walk(each))
        for star in reversed([node for node in stars if isinstance(node, ast.ImportFrom)]):
            if (key := (id(star), name)) not in self._done:  # two modules may each import the other
                self._done.add(key)
                try:
                    module = self["__import__"](star.module or "", self.names, None, (name,), star.level)
                    self.names[name] = getattr(module, name)
                    return
                except (ImportError, AttributeError):
                    continue
                finally:
                    self._done.discard(key)

    @cached_property
    def _changed_in_loops(self) -> set[str]:
        own = (each for each in self._statements if not isinstance(each, slices.DEFINITIONS))
        loops = (node for each in own for node in ast.walk(each) if isinstance(node, slices.LOOPS))
        return {name for loop in loops for each in ast.walk(loop) for name in slices.bound_by(each)}

    @cached_property
    def _set_in_loops(self) -> set[str]:
        nodes = (
            node
            for each in self._statements
            if not isinstance(each, slices.DEFINITIONS)
            for node in ast.walk(each)
        )
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
