"""Keeps the path of the user's home folder out of reports and pictures, which get shared and committed."""

from __future__ import annotations

import os
import re
from functools import lru_cache


def without_home(text: str) -> str:
    """`text` with each path in the home folder spelt from the current folder, or else from `~`."""
    if os.sep not in text or (home := _home()) is None or home not in text:
        return text
    if (here := os.path.join(os.getcwd(), "")).startswith(home):
        text = _at_the_start_of_a_path(here).sub("", text)
    return _at_the_start_of_a_path(home).sub(lambda match: f"~{os.sep}", text)


def path_without_home(path: str) -> str:
    """The same for a path that a program will open. It is relative wherever that hides the home folder."""
    home = _home()
    if home and path.startswith(home) and os.path.join(os.getcwd(), "").startswith(home):
        return os.path.relpath(path)
    return without_home(path)


def _home() -> str | None:
    home = os.path.expanduser("~")
    return os.path.join(home, "") if os.path.basename(home.rstrip(os.sep)) and home != "~" else None


@lru_cache(maxsize=8)
def _at_the_start_of_a_path(folder: str) -> re.Pattern[str]:
    return re.compile(r"(?<![\w.~-])" + re.escape(folder))
