"""From a path or an object to a `Model`. A file that is malformed gives a model too: one that says why."""

from __future__ import annotations

import os
import re
from pathlib import PurePath

from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, listed
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.front_ends import front_end_for, load_object, suffixes

_AS_IT_IS = Request()


def load(target: object, request: Request = _AS_IT_IS, *, found: bool = False) -> Model:
    """Raises `ModelvizError` if there is nothing to load, and `NotAModel` only for a file that was `found`."""
    path, name = split_target(os.fspath(target)) if isinstance(target, str | os.PathLike) else (None, None)
    try:
        if path is None:
            model = load_object(target, request)
            return model._replace(name=model.name or "model")
        return _load_file(path, name, request, found)
    except Malformed as malformed:
        return Model(
            PurePath(path or "model").stem, diagnostics=[malformed.diagnostic], path=path, parsed=False
        )
    except OSError as error:
        raise ModelvizError(f"can't read {error.filename or path}: {error.strerror}") from None


def split_target(target: str) -> tuple[str, str | None]:
    """
    >>> split_target("net.py:Net"), split_target("a:b.yaml")
    (('net.py', 'Net'), ('a:b.yaml', None))
    """
    match = re.fullmatch(r"(.*\.py):(\w+)", target, re.IGNORECASE | re.DOTALL)
    return (match[1], match[2]) if match else (target, None)


def require_path(path: str) -> None:
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        near = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        hint = did_you_mean(name, near)
        raise ModelvizError(f"no such file: {path}" + (f"; {hint}" if hint else ""))


def _load_file(path: str, name: str | None, request: Request, found: bool) -> Model:
    require_path(path)
    if os.path.isdir(path):
        raise ModelvizError(f"{path} is a folder; name one model file")
    target = Target(path, found=found)
    if target.suffix == ".py":  # it gives a live object, which any front end may claim
        from modelviz.graphlib.load.python_file import load_python

        return load_python(path, name, request)
    if front_end := front_end_for(target):
        return front_end.load(target, request)
    raise ModelvizError(
        f"{path} is not a kind of file that modelviz reads: {listed(['.py', *suffixes()], 'or', 20)}"
    )
