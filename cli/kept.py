"""Results that are kept in the user's cache folder, and what every one of them depends on."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import platformdirs

from modelviz.cli.worker.plain_data import decode, encode
from modelviz.graphlib.base import code_owners
from modelviz.graphlib.base.digest import digest
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report
from modelviz.render.files import write_whole

_LIBRARIES = ("torch", "transformers", "timm", "diffusers")
_THEIR_VARIABLES = ("TORCH", "PYTORCH", "HF_", "TRANSFORMERS", "TIMM", "DIFFUSERS", "USE_")


def place_for(path: str) -> Path:
    folder = os.environ.get("MODELVIZ_CACHE") or platformdirs.user_cache_path("modelviz")
    return Path(folder, digest(os.path.abspath(path)))


def key_for(*parts: object) -> bytes:
    """It also covers our own code and the installed packages: any change to those changes a folder's time."""
    graphlib = Path(code_owners.__file__).resolve().parents[1]
    ours = (os.path.join(folder, name) for folder, _, names in os.walk(graphlib) for name in names)
    libraries = [each for each in sys.path if code_owners.within_library(os.path.join(each, "package"))]
    times = [
        os.stat(each).st_mtime_ns
        for each in (*ours, *libraries)
        if each[-4:] != ".pyc" and os.path.exists(each)
    ]
    return digest((sys.executable, sys.version, sys.path[1:], os.getcwd(), times, parts)).encode()


def kept(file: Path, key: bytes) -> Any:
    """None if the file is missing or damaged, or was kept under another key."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        own_key, _, rest = file.read_bytes().partition(b"\n")
        return decode(rest) if own_key == key else None


def keep(file: Path, key: bytes, value: object) -> None:
    with suppress(OSError, ModelvizError):  # a cache that can't be written is only slower
        write_whole(file, key + b"\n" + encode(value))


def report_on_config(config: Target, request: Request, check: Callable[[], Report]) -> Report:
    """It follows from the config and its library alone, so it is kept, unless that library is being edited."""
    specs = filter(None, map(find_spec, _LIBRARIES))
    if request.weights or any(code_owners.is_users(spec.origin or "") for spec in specs):
        return check()
    variables = sorted(each for each in os.environ.items() if each[0].startswith(_THEIR_VARIABLES))
    file, key = place_for(config.path), key_for(config.path, config.data, request, variables)
    if not isinstance(report := kept(file, key), Report):
        report = check()
        if Target(config.path).data == config.data:  # it wasn't saved meanwhile
            keep(file, key, report)
    return report
