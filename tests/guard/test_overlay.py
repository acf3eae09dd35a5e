"""A guarded script sees just what it would see on a real disk, and the disk stays as it was."""

import contextlib
import glob
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from modelviz.graphlib.guard.guard import guarded

PATHS = st.sampled_from(
    ["a", "b", "d", "e", "link", "d/a", "d/n", "d/sub", "d/sub/a", "e/a", "link/a", "link/n"]
)


def add(path, mode, text):
    with open(path, mode) as file:
        file.write(text)


CHANGES = {
    "write": lambda one, other: add(one, "w", other),
    "append": lambda one, other: add(one, "a", other),
    "create": lambda one, other: add(one, "x", other),
    "update": lambda one, other: add(one, "r+", "!"),
    "truncate": lambda one, other: os.truncate(one, 1),
    "remove": lambda one, other: os.remove(one),
    "mkdir": lambda one, other: os.makedirs(one),
    "rmdir": lambda one, other: os.rmdir(one),
    "rmtree": lambda one, other: shutil.rmtree(one),
    "replace": lambda one, other: os.replace(one, other),
    "copy": lambda one, other: shutil.copy2(one, other),
    "symlink": lambda one, other: os.symlink(one, other),
}


def seen():
    """Through each way of listing a folder."""
    walked = [os.path.join(top, name) for top, folders, files in os.walk(".") for name in (*folders, *files)]
    listed = [*glob.glob("*"), *map(str, Path().glob("d/*")), *os.listdir()]
    return sorted(listed), {path: os.path.isfile(path) and Path(path).read_text() for path in walked}


def played(steps):
    results = []
    for change, one, other in steps:
        try:
            CHANGES[change](one, other)
            results.append(seen())
        except OSError:
            results.append(("refused", seen()))
    return results


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(sorted(CHANGES)), PATHS, PATHS), min_size=4, max_size=12))
def test_any_changes_look_real_and_none_is(steps):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.makedirs("d/sub")
        os.symlink("d", "link")
        for name in "a", "d/a", "d/sub/a":
            Path(name).write_text(f"the user's {name}")
        before = seen()
        with guarded():
            in_the_overlay = played(steps)
        assert seen() == before
        assert in_the_overlay == played(steps)
