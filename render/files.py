"""Writes outputs so that an existing file is replaced whole or left alone."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from modelviz.graphlib.diagnostics import ModelvizError


def write_whole(path: str | os.PathLike[str], data: bytes, source: str | None = None) -> None:
    """Replace `path` with `data`, unless it is the model file `source`. Missing folders are made."""
    try:
        target = Path(path)
        if source and target.exists() and os.path.exists(source) and target.samefile(source):
            raise ModelvizError(f"won't write over {path}: it is the model itself")
        if target.exists() and not target.is_file():  # a device or a pipe can't be replaced, only written to
            target.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(target)), data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ModelvizError(f"can't write {path}: {error.strerror}") from None


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".modelviz-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
