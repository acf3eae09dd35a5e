"""Keeps the path of the user's home folder out of reports and pictures, which get shared and committed."""

from __future__ import annotations

import os
import re
from functools import lru_cache


def without_home(text: str) -> str:
    """`text` with each absolute path spelt from the current folder, or else from `~`, where it lies below one."""
    if os.sep not in text:
        return text
    for folder, spelling in (_here(), ""), (_home(), f"~{os.sep}"):
        if folder and folder in text:
            text = _at_the_start_of_a_path(folder).sub(spelling.replace("\\", "\\\\"), text)
    return text


def path_without_home(path: str) -> str:
    """The same for a path that a program will open. It is relative wherever that hides the home folder."""
    if not ((home := _home()) and path.startswith(home)):
        return path
    return os.path.relpath(path) if (_here() or "").startswith(home) else without_home(path)


def _here() -> str | None:
    try:
        here = os.getcwd()
    except FileNotFoundError:  # it has been removed
        return None
    return os.path.join(here, "") if os.path.basename(here) else None


def _home() -> str | None:
    home = os.path.expanduser("~")
    return os.path.join(home, "") if os.path.basename(home.rstrip(os.sep)) and home != "~" else None


@lru_cache(maxsize=8)
def _at_the_start_of_a_path(folder: str) -> re.Pattern[str]:
    return re.compile(r"(?<![\w.~-])" + re.escape(folder))
