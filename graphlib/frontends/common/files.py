"""What can be wrong with an exported file, whatever its format."""

from __future__ import annotations

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def require_content(path: str) -> None:
    """Raise `Malformed` if the file is empty, or only stands in for one that Git LFS holds."""
    with open(path, "rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise Malformed("bad-file", "the file is empty", Location(path), "export or download it again")
    if start == _LFS_POINTER:
        message = "this is a Git LFS pointer, not the model that it points to"
        raise Malformed("bad-file", message, Location(path), "fetch the real file with git lfs pull")
