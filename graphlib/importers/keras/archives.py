"""Finds the config in a `.keras` archive or an HDF5 file."""

from __future__ import annotations

import json
import zipfile
import zlib
from typing import Any

from modelviz.graphlib import limits
from modelviz.graphlib.diagnostics import Location, Malformed, missing_extra
from modelviz.graphlib.importers.files import require_content

_ZIP, _HDF5 = b"PK", b"\x89HDF"
_AGAIN = "save or download it again"
_SAVE_WHOLE = 'save the whole model with model.save("model.keras"), or its layers with model.to_json()'


def read_config(path: str) -> dict[str, Any]:
    """The content decides the format, since Keras 2 wrote HDF5 under the name `.keras` too."""
    require_content(path)
    with open(path, "rb") as file:
        start = file.read(4)
    if not start.startswith((_ZIP, _HDF5)):
        message = "this is not a Keras model: it is neither a zip archive nor an HDF5 file"
        raise Malformed("bad-file", message, Location(path), _SAVE_WHOLE)
    text = _from_zip(path) if start.startswith(_ZIP) else _from_hdf5(path)
    if len(text) > limits.FILE_BYTES:
        message = f"the model's config unpacks to more than {limits.FILE_BYTES // 2**20} MB, the limit"
        raise Malformed("limit", message, Location(path))
    try:
        config: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"the model's config is not valid JSON: {error}"
        raise Malformed("bad-file", message, Location(path), _AGAIN) from None
    return config


def _from_zip(path: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "config.json" not in names:
                weights = any(name.endswith((".h5", ".npz")) for name in names)
                what = "holds only weights" if weights else "is not a Keras model"
                message = f"the archive {what}: it has no config.json"
                raise Malformed("bad-file", message, Location(path), _SAVE_WHOLE)
            if archive.getinfo("config.json").compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                message = "config.json is packed by a method that Keras doesn't use"  # and that has no bound
                raise Malformed("bad-file", message, Location(path), _AGAIN)
            with archive.open("config.json") as member:
                return member.read(limits.FILE_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise Malformed("bad-file", "the archive is truncated or damaged", Location(path), _AGAIN) from None


def _from_hdf5(path: str) -> str | bytes:
    try:
        import h5py
    except ImportError:
        raise missing_extra("keras", "reading HDF5 files") from None
    try:
        with h5py.File(path, "r", locking=False) as file:
            text = file.attrs.get("model_config")
            weights = "layer_names" in file.attrs or bool({"layers", "vars", "model_weights"} & set(file))
    except (OSError, KeyError, RuntimeError, TypeError, ValueError):
        raise Malformed("bad-file", "the HDF5 file is truncated or damaged", Location(path), _AGAIN) from None
    if not isinstance(text, str | bytes):
        what = "holds only weights, not the model's layers" if weights else "holds no Keras model"
        raise Malformed("bad-file", f"the file {what}", Location(path), _SAVE_WHOLE)
    return text
