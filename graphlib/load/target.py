"""From a path or an object to a `Model`. A file that is malformed gives a model too: one that says why."""

from __future__ import annotations

import os
import re
from pathlib import PurePath

from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, listed
from modelviz.graphlib.frontends import keras, torch
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.front_ends import front_end_for, load_object, load_with, suffixes
from modelviz.graphlib.load.naming import Name, read_name
from modelviz.graphlib.load.witnessing import witnessed

_AS_IT_IS = Request()


def load(target: object, request: Request = _AS_IT_IS, *, found: bool = False) -> Model:
    """Raises `ModelvizError` if there is nothing to load, and `NotAModel` only for a file that was `found`."""
    model = _load(target, request, found)
    return (
        model._replace(target=model.target or os.fspath(target))
        if isinstance(target, str | os.PathLike)
        else model
    )


def _load(target: object, request: Request, found: bool) -> Model:
    if request.script:
        from modelviz.graphlib.frontends.torch.script import model_of_script

        return model_of_script(str(target), request.script)
    name = read_name(os.fspath(target)) if isinstance(target, str | os.PathLike) else None
    path = name.source if name else None
    try:
        if name is None:
            model = load_object(target, request)
            return model._replace(name=model.name or "model")
        return _load_named(name, request, found)
    except Malformed as malformed:
        return Model(
            PurePath(path or "model").stem, diagnostics=[malformed.diagnostic], path=path, parsed=False
        )
    except OSError as error:
        raise ModelvizError(f"can't read {error.filename or path}: {error.strerror}") from None


def split_target(target: str) -> tuple[str, str | None]:
    """The file, and what follows its colon. A name that has no file comes back whole.

    >>> split_target("net.py:Net"), split_target("a:b.yaml")
    (('net.py', 'Net'), ('a:b.yaml', None))
    """
    name = read_name(target)
    return (name.source, name.member) if name.kind == "python" else (target, None)


def require_path(path: str, otherwise: str | None = None) -> None:
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        near = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        hint = did_you_mean(name, near) or otherwise
        raise ModelvizError(f"no such file: {path}" + (f"; {hint}" if hint else ""))


def config_in(folder: str) -> str | None:
    """The folder's config.json, if it is one of transformers, timm, diffusers or Keras."""
    path = os.path.join(folder, "config.json").removeprefix(os.curdir + os.sep)
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return path if is_readable and (keras.is_unzipped(path) or torch.claims(Target(path))) else None


def library_config_at(path: str) -> Target | None:
    """The config of transformers, timm or diffusers that `path` is, or that the folder `path` has."""
    file = Target((config_in(path) or "") if os.path.isdir(path) else path)
    is_readable = file.suffix == ".json" and os.path.isfile(file.path) and os.access(file.path, os.R_OK)
    return file if is_readable and front_end_for(file) is torch else None


def _load_named(name: Name, request: Request, found: bool) -> Model:
    path = name.source
    if name.kind == "hub":
        return witnessed(torch.load_from_hub(path, request), request)
    unsaved = request.texts.get(os.path.realpath(path)) if request.texts else None
    if name.kind != "module" and unsaved is None:
        is_like_an_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path) and not path.endswith((".py", *suffixes()))
        require_path(
            path, f"for the model of that name on the Hub, write hf:{path}" if is_like_an_id else None
        )
    if name.is_code:  # it gives a live object, which any front end may claim
        from modelviz.graphlib.load.python_file import load_python

        return load_python(name, request)
    if os.path.isdir(path):
        if not (config := config_in(path)):
            parts = [
                each for part in sorted(os.listdir(path)) if (each := config_in(os.path.join(path, part)))
            ]
            such_as = f", such as {listed(parts, 'or', 3)}" if parts else ""
            raise ModelvizError(f"{path} is a folder; name one model file{such_as}")
        path = config
    target = Target(path, found=found, unsaved=unsaved)
    if front_end := front_end_for(target):
        return load_with(front_end, target, request)
    raise ModelvizError(
        f"{path} is not a kind of file that modelviz reads: {listed(['.py', *suffixes()], 'or', 20)}"
    )
