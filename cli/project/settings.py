"""Reads `[tool.modelviz]` from pyproject.toml."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelviz.graphlib.base.codes import CODES, FILE_ERRORS, OUR_BUGS
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.frontends.common.given_inputs import read_inputs
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import within
from modelviz.graphlib.load.target import config_in

_KEYS = {
    "models": (list, 'a list, as in ["models", { path = "net.py:Net" }]'),
    "exclude": (list, 'a list of patterns, as in ["models/drafts"]'),
    "ignore": (list, 'a list of codes, as in ["squeeze-all"]'),
    "allow-write": (list, 'a list of paths, as in ["data"]'),
    "labels": (dict, 'a table of titles, as in { fc = "Classifier", "encoder.0" = "Stem" }'),
    "strict": (bool, "true or false"),
    "witness": (bool, "true or false"),
}
_MODEL_KEYS = {
    "path": (str, "a file or a folder, in quotes"),
    "inputs": (dict, 'a table, as in { x = "f32[1, 8]" }'),
    "vars": (dict, "a table, as in { width = 64 }"),
    "causal": (str, 'the name of an axis, as in "seq"'),
}


class Listed(NamedTuple):
    """An entry of `models`. Its path is relative to the current folder."""

    path: str
    request: Request = Request()


class Settings(NamedTuple):
    folder: str = "."
    """Where the pyproject.toml is."""
    models: Sequence[Listed] = (Listed("."),)
    exclude: Sequence[str] = ()
    ignore: frozenset[str] = frozenset()
    strict: bool = False
    file: str | None = None
    allow_write: Sequence[str] = ()
    witness: bool = True
    labels: Mapping[str, str] = {}


def find_settings(start: Path | None = None) -> Settings:
    """From the nearest pyproject.toml that has the table, looking no higher than the repository's root.

    The search begins in the current folder, or else in `start`, and then gives absolute paths.
    """
    try:
        here = start or Path.cwd()
    except FileNotFoundError:  # the folder has been removed
        return Settings(models=())
    spelled: Callable[[Path], str] = os.path.abspath if start else os.path.relpath
    for folder in (here, *here.parents):
        file = spelled(folder / "pyproject.toml")
        try:
            if (table := _table(file)) is not None:
                return _settings(table, spelled(folder))._replace(file=file)
        except ModelvizError as error:
            raise ModelvizError(f"{file}: {error}") from None
        if os.path.exists(folder / ".git"):
            break
    return Settings()


def read_ignored(words: Iterable[str]) -> frozenset[str]:
    """The codes in `words`, each of which may list several with commas."""
    codes = [code for word in words for code in word.lower().replace(",", " ").split()]
    for code in codes:
        if code not in CODES:
            hint = did_you_mean(code, CODES) or "'modelviz explain' lists the codes"
            raise ModelvizError(f"can't ignore {quote(code)}: there is no such code; {hint}")
        if code in FILE_ERRORS:
            raise ModelvizError(f"can't ignore {quote(code)}: a malformed model would pass unchecked")
    return frozenset(codes)


def without_ignored(report: Report, ignored: frozenset[str]) -> Report:
    """A file that gave no graph keeps all its diagnostics."""
    ignored = ignored.difference(OUR_BUGS)
    kept = [found for found in report.diagnostics if found.code not in ignored or not report.model.parsed]
    return report._replace(diagnostics=kept)


def with_labels(report: Report, labels: Mapping[str, str]) -> Report:
    """The settings' labels are for all of a project's models, so a name that this one lacks is passed over."""
    from modelviz.render.picture.fold.retouch import retouched
    from modelviz.render.picture.view import Options

    def labelled(*pairs: tuple[str, str]) -> Report:
        return retouched(report, Options(labels=pairs, plumbing=True))

    known = []
    for pair in labels.items():
        with suppress(ModelvizError):
            labelled(pair)
            known.append(pair)
    return labelled(*known)


def _table(file: str) -> object:
    data = Path(file).read_bytes() if os.path.isfile(file) else b""
    if b"modelviz" not in data:
        return None
    import tomllib

    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except (ValueError, RecursionError) as error:
        raise ModelvizError(f"this is not valid TOML: {error}") from None
    return tools.get("modelviz") if isinstance(tools, dict) else None


def _settings(written: object, folder: str) -> Settings:
    table = _checked(written, "[tool.modelviz]", _KEYS)
    for key in "exclude", "ignore", "allow-write":
        if not all(isinstance(item, str) and "\0" not in item for item in table.get(key, ())):
            raise ModelvizError(f"{key} must be {_KEYS[key][1]}")
    labels = table.get("labels", {})
    if not all(name.strip() and isinstance(text, str) and text.strip() for name, text in labels.items()):
        raise ModelvizError(f"labels must be {_KEYS['labels'][1]}")
    return Settings(
        folder,
        [_listed(entry, folder) for entry in table.get("models", ["."])],
        [os.path.normpath(pattern) for pattern in table.get("exclude", ())],
        read_ignored(table.get("ignore", ())),
        table.get("strict", False),
        labels={name.strip(): text.strip() for name, text in labels.items()},
        witness=table.get("witness", True),
        allow_write=[os.path.join(folder, os.path.expanduser(path)) for path in table.get("allow-write", ())],
    )


def _listed(written: object, folder: str) -> Listed:
    entry = _checked({"path": written} if isinstance(written, str) else written, "a model", _MODEL_KEYS)
    if "path" not in entry:
        raise ModelvizError('a model needs a path, as in { path = "net.yaml" }')
    if "\0" in entry["path"]:
        raise ModelvizError(f"{quote(entry['path'])} is not a path")
    path = within(folder, entry["path"])
    request = read_inputs(entry.get("inputs", {}))._replace(
        vars=entry.get("vars", {}), causal=entry.get("causal")
    )
    if any(request) and os.path.isdir(path):
        if not (config := config_in(path)):
            raise ModelvizError(
                f"{entry['path']} is a folder; inputs, vars and causal belong to one model file"
            )
        path = config
    return Listed(path, request)


def _checked(table: object, owner: str, keys: Mapping[str, tuple[type, str]]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ModelvizError(f"{owner} must be a table, got {quote(table)}")
    for key, value in table.items():
        if key not in keys:
            hint = did_you_mean(key, keys) or f"its keys are {listed(keys)}"
            raise ModelvizError(f"{owner} has no key {quote(key)}; {hint}")
        if not isinstance(value, keys[key][0]):
            raise ModelvizError(f"{key} must be {keys[key][1]}")
    return table
