"""Watches the user's own calls of `load_state_dict`, and explains those that fail or load nothing."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from torch import nn
from torch.nn.modules.module import _IncompatibleKeys

from modelviz.graphlib.base.code_owners import is_users, users_line
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.frontends.torch import source_lines
from modelviz.graphlib.frontends.torch.weights.differences import about_dtypes, differences, explain
from modelviz.graphlib.guard.patches import Patches


@contextmanager
def explained_loads(findings: list[Diagnostic], *, carries_on: bool = True) -> Iterator[None]:
    """Adds to `findings`. With `carries_on`, a failure that nothing would catch doesn't end the script."""
    thread = threading.get_ident()

    def load(real: Callable[..., Any], module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        name, own = type(module).__name__, module.state_dict(keep_vars=True)
        is_assigned = args[1] if len(args) > 1 else kwargs.get("assign", False)
        try:
            result = real(module, state_dict, *args, **kwargs)
        except RuntimeError as error:
            is_caught = source_lines.would_catch(
                error, takewhile(_is_inside_the_script, source_lines.stack(None))
            )
            if is_caught or not str(error).startswith("Error(s) in loading state_dict"):
                raise
            found = differences(own, state_dict)
            if not any(found):
                raise
            is_strict = args[0] if args else kwargs.get("strict", True)
            shown = found if is_strict else found._replace(missing=(), unexpected=())
            findings.append(
                explain(own, state_dict, shown, f"the checkpoint doesn't fit {name}", users_line())
            )
            if not carries_on:
                raise
            return _IncompatibleKeys(found.missing, found.unexpected)
        if not is_users(sys._getframe(2).f_code.co_filename):  # a library knows what it is doing
            return result
        if not is_assigned:
            findings.extend(about_dtypes(own, state_dict, "the checkpoint", users_line()))
        if _loads_nothing(module, result) and not own.keys() & state_dict.keys():
            found = differences(own, state_dict)
            headline = f"with strict=False, nothing at all is loaded into {name}"
            findings.append(explain(own, state_dict, found, headline, users_line()))
        return result

    with Patches(lambda: threading.get_ident() == thread) as patches:
        patches.wrap(nn.Module, "load_state_dict", load)
        yield


def _loads_nothing(module: nn.Module, result: Any) -> bool:
    weights = {name for name, _ in module.named_parameters()}
    return bool(weights) and weights <= set(result.missing_keys)


def _is_inside_the_script(place: source_lines.Place) -> bool:
    """The program that called modelviz may catch anything, and that says nothing about the script."""
    return not place[0].f_globals.get("__name__", "").startswith("modelviz.graphlib.load")
