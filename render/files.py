"""Writes outputs so that an existing file is replaced whole or left alone, and only if it is ours to replace."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePath

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import listed

_PICTURES = ".svg .png .pdf .html .htm .dot .gv .mmd .mermaid"
_MODEL_FILES = ".yaml .yml .json .py .ipynb .onnx .keras .h5 .hdf5 .pt .pth .ckpt .safetensors"
_OTHER_PICTURES = ".jpg .jpeg .gif .webp .bmp .tif .tiff .avif .heic .ico .eps .ps .emf .wmf .svgz"
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")
_FINGERPRINT = re.compile(rb"modelviz-[0-9a-f]{16}\b")


def require_output_name(path: str | os.PathLike[str], also: Collection[str] = ()) -> None:
    """Refuse a name that belongs to another kind of file. Such an `-o` is most often a slip of the keyboard.

    A file that exists may be replaced only if it ends as a picture does, or in one of `also`.
    """
    suffix = PurePath(path).suffix.lower()
    if suffix in _OTHER_PICTURES.split():
        raise ModelvizError(
            f"won't write {path}: modelviz draws .svg, .png, .pdf, .html, .dot and .mmd, not {suffix}"
        )
    behind_a_link = "" if _is_descriptor(path) or not os.path.islink(path) else os.path.realpath(path)
    if {suffix, PurePath(behind_a_link).suffix.lower()} & set(_MODEL_FILES.split()):
        raise ModelvizError(f"won't write {path}: that is the name of a model file; give the output another")
    has_content = not _is_descriptor(path) and os.path.isfile(path) and os.path.getsize(path)
    endings = (*_PICTURES.split(), *also)
    if has_content and PurePath(behind_a_link or path).suffix.lower() not in endings:
        raise ModelvizError(
            f"won't write over {path}: only a file that ends in {listed(endings, 'or', 20)} is replaced"
        )


def require_ours(path: str, help: str) -> None:
    """Refuse a path that no command line names, if someone else's file is there."""
    try:
        data = Path(path).read_bytes() if os.path.isfile(path) else b""
    except OSError as error:
        raise ModelvizError(f"can't read {path}: {error.strerror}") from None
    if data and not _FINGERPRINT.search(data):
        raise ModelvizError(f"won't write over {path}: modelviz didn't draw it; {help}")


def require_writable(path: str | os.PathLike[str]) -> None:
    """Renaming a draft would replace a read-only file too, as would root."""
    if os.path.isfile(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        raise ModelvizError(f"won't write over {path}: it is read-only")


def write_whole(
    path: str | os.PathLike[str], data: bytes, source: str | None = None, *, was: bytes | None = None
) -> None:
    """Replace `path` with `data`, unless it is the model file `source`, or no longer holds what it `was`.

    Missing folders are made.
    """
    try:
        target = Path(path)
        if source and target.exists() and os.path.exists(source) and target.samefile(source):
            raise ModelvizError(f"won't write over {path}: it is the model itself")
        if _is_descriptor(path) or (target.exists() and not target.is_file()):
            with open(target, "ab") as stream:  # a device, a pipe or the shell's `>>` is only written to
                stream.write(data)
        else:
            require_writable(path)
            _replace(Path(os.path.realpath(target)), data, was)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ModelvizError(f"can't write {path}: {error.strerror}") from None


def _is_descriptor(path: str | os.PathLike[str]) -> bool:
    return bool(_DESCRIPTOR.fullmatch(os.path.normpath(path)))


def _replace(target: Path, data: bytes, was: bytes | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".modelviz-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            old = target.stat()
            for owner in (
                (-1, old.st_gid),
                (old.st_uid, -1),
            ):  # anyone may keep the group, and root the user too
                with suppress(OSError, AttributeError):
                    os.chown(draft, *owner)
            draft.chmod(stat.S_IMODE(old.st_mode))
        if was is not None and target.read_bytes() != was:
            raise ModelvizError(f"{target.name} was saved just as it was being refreshed; run this again")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
