"""Tells the user's own code from ours, Python's and the installed packages'."""

from __future__ import annotations

import linecache
import os
import sys
from functools import cache, lru_cache
from itertools import islice
from types import CodeType, FrameType

from modelviz.graphlib.base.diagnostics import Location

_GRAPHLIB = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_OUR_FOLDERS = (
    *(os.path.join(os.path.dirname(_GRAPHLIB), name, "") for name in ("graphlib", "render", "cli")),
    os.path.join(os.path.dirname(os.path.realpath(sys.modules["modelviz"].__file__ or "")), ""),
)
_STAND_INS = ("guard/", "load/project/", "frontends/common/config_object.py")
_PYTHON = os.path.join(os.path.dirname(os.__file__), "")


@cache
def is_ours(file: str) -> bool:
    return os.path.realpath(file).startswith(_OUR_FOLDERS)


def only_stands_in(file: str) -> bool:
    """Whether this code of ours stands in for something of the user's, so that an exception there is not our bug."""
    own = os.path.dirname(os.path.dirname(__file__))
    return file.startswith(tuple(os.path.join(own, *each.split("/")) for each in _STAND_INS))


@lru_cache(maxsize=4)
def _library_folders(*import_path: str) -> tuple[str, ...]:
    """Where this interpreter's packages are installed, and any such folder that it borrows from another."""
    import site

    borrowed = (each for each in import_path if os.path.basename(each) in ("site-packages", "dist-packages"))
    folders = {*site.getsitepackages(), site.getusersitepackages(), *borrowed} - {sys.prefix}
    return tuple(
        {os.path.join(spelling(each), "") for each in folders for spelling in (str, os.path.realpath)}
    )


@cache
def within_library(file: str) -> str | None:
    """The path of an installed package's file below its library folder, such as `torch/nn/init.py`."""
    whole, folders = os.path.abspath(file), _library_folders(*sys.path)
    return next((whole[len(folder) :] for folder in folders if whole.startswith(folder)), None)


@cache
def is_users(file: str | None) -> bool:
    return bool(
        file
        and not file.startswith((_PYTHON, "<frozen", "<string>"))
        and not within_library(file)
        and not is_ours(file)
    )


def home_of(defined: object) -> str:
    """The name of the module that defines a class or a function. One that `eval` made may have none."""
    return str(getattr(defined, "__module__", None) or "")


def users_line() -> Location | None:
    """The innermost line of the user's code that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return location_of(frame.f_code.co_filename, frame.f_code, frame.f_lasti) if frame else None


def raised_at(error: BaseException) -> list[tuple[FrameType, int]]:
    """The frames that it left, the innermost first, each with the offset of its instruction."""
    places, entry = [], error.__traceback__
    while entry is not None:
        places.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return places[::-1]


@lru_cache(maxsize=4096)
def location_of(file: str, code: CodeType, offset: int) -> Location:
    """Where the instruction at `offset` was written. `file` is in the key since equal code may be in two."""
    line, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    text = linecache.getline(file, line or 0).encode()

    def column(at: int) -> int:  # Python counts bytes
        return len(text[:at].decode(errors="ignore")) + 1 if text else at + 1

    return Location(file, line, column(start or 0), column(stop) if stop and last == line else None)
