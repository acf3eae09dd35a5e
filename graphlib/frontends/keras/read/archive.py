"""Finds the config in a `.keras` archive or an HDF5 file."""

from __future__ import annotations

import json
import os
import sys
import zipfile
import zlib
from importlib.util import find_spec
from typing import Any

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed, missing_extra
from modelviz.graphlib.frontends.common.files import require_content
from modelviz.graphlib.frontends.keras.read import hdf5

_ZIP, _HDF5 = b"PK", b"\x89HDF"
_HDF5_SECONDS = 60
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


def _from_hdf5(path: str) -> bytes:
    status, text = _run_reader(path) if find_spec("h5py") else (hdf5.NO_H5PY, b"")
    if status == hdf5.NO_H5PY:
        raise missing_extra("keras", "reading HDF5 files")
    if status in (hdf5.ONLY_WEIGHTS, hdf5.NO_MODEL):
        what = "no Keras model" if status == hdf5.NO_MODEL else "only weights, not the model's layers"
        raise Malformed("bad-file", f"the file holds {what}", Location(path), _SAVE_WHOLE)
    if status != 0:
        raise Malformed("bad-file", "the HDF5 file is truncated or damaged", Location(path), _AGAIN)
    return text


def _run_reader(path: str) -> tuple[int, bytes]:
    import subprocess

    command = [sys.executable, "-P", hdf5.__file__, path]
    packages = os.pathsep.join(map(str, filter(None, sys.path)))
    environment = {**os.environ, "PYTHONPATH": packages, "OPENBLAS_NUM_THREADS": "1"}
    try:
        run = subprocess.run(command, capture_output=True, env=environment, timeout=_HDF5_SECONDS)
    except subprocess.TimeoutExpired:
        message = f"reading the HDF5 file takes more than {_HDF5_SECONDS} seconds, the limit"
        raise Malformed("limit", message, Location(path), f"if it is damaged, {_AGAIN}") from None
    return run.returncode, run.stdout
