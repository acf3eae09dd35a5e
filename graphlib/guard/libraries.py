"""Stand-ins that take libraries written in C, C++ or Rust to the overlay. One that isn't listed meets the wall.

Nothing is imported here. Each library is patched if and when the script imports it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

from modelviz.graphlib.guard.file_calls import REPLACE, FileCalls
from modelviz.graphlib.guard.patches import Patches

_Function = Callable[..., Any]
_READ, _UPDATE = os.O_RDONLY, os.O_RDWR | os.O_CREAT
_TAKE_A_PATH = (
    ("torch", "_C.PyTorchFileWriter", 0, REPLACE),
    ("torch", "_C.ScriptModule.save", 1, REPLACE),
    ("torch", "_C.ScriptModule._save_for_mobile", 1, REPLACE),
    ("torch", "_C.ScriptFunction.save", 1, REPLACE),
    ("torch", "jit.load", 0, _READ),
    ("safetensors.torch", "serialize_file", 1, REPLACE),
    ("safetensors.torch", "safe_open", 0, _READ),
    ("safetensors.numpy", "serialize_file", 1, REPLACE),
    ("safetensors.numpy", "safe_open", 0, _READ),
    ("tokenizers", "Tokenizer.save", 1, REPLACE),
    ("tokenizers", "Tokenizer.from_file", 0, _READ),
    ("cv2", "imwrite", 0, REPLACE),
    ("cv2", "imread", 0, _READ),
)
"""A module, a function in it, which of its arguments is a path, and how it opens that."""
_PATH_NAMES = ("filename", "path", "f")
_MODES = {"w": REPLACE, "x": REPLACE | os.O_EXCL, "a": _UPDATE, "r": _READ}


def install(patches: Patches, files: FileCalls) -> None:
    def wrap(module: str, function: str, stand_in: _Function) -> None:
        *holders, name = function.split(".")
        find = partial(reduce, lambda holder, each: getattr(holder, each, None), holders)
        patches.on_import(module, lambda it: patches.wrap(find(it), name, stand_in))

    for module, function, position, flags in _TAKE_A_PATH:
        wrap(module, function, partial(_with_the_copy, files, position, flags))
    wrap("numpy.lib._datasource", "open", partial(_open_text, files))
    wrap("h5py", "File.__init__", partial(_open_hdf5, files))
    for module in "sqlite3", "sqlite3.dbapi2":
        wrap(module, "connect", partial(_connect, files))
    for name in "save", "save_file":
        wrap("safetensors.torch", name, _without_meta)
    wrap("safetensors.torch", "save_model", _save_model)
    wrap("transformers.modeling_utils", "PreTrainedModel.save_pretrained", _save_pretrained)
    wrap("torch", "Tensor.__reduce_ex__", _pickle)


def _with_the_copy(
    files: FileCalls, position: int, flags: int, real: _Function, *args: Any, **kwargs: Any
) -> Any:
    return real(
        *(files.to_write(each, flags) if at == position else each for at, each in enumerate(args)),
        **{key: files.to_write(each, flags) if key in _PATH_NAMES else each for key, each in kwargs.items()},
    )


def _flags(mode: str) -> int:
    return os.O_RDWR if mode == "r+" else _MODES.get(mode[:1], _READ)


def _open_text(
    files: FileCalls, real: _Function, path: Any, mode: str = "r", *args: Any, **kwargs: Any
) -> Any:
    """`savetxt` and `loadtxt` keep their own reference to the real `open`."""
    return real(files.to_write(path, _flags(mode)), mode, *args, **kwargs)


def _open_hdf5(
    files: FileCalls, real: _Function, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any
) -> None:
    real(file, files.to_write(name, _flags(mode)), mode, *args, **kwargs)


def _connect(files: FileCalls, real: _Function, database: Any, *args: Any, **kwargs: Any) -> Any:
    path, query = os.fsdecode(database), ""
    if is_a_uri := path.startswith("file:") and kwargs.get("uri"):
        from urllib.parse import unquote, urlsplit

        path, query = unquote(urlsplit(path).path), urlsplit(path).query
    if path in ("", ":memory:") or "mode=memory" in query or "mode=ro" in query:
        return real(database, *args, **kwargs)
    copy = files.to_write(path, _UPDATE)
    if os.path.exists(log := f"{path}-wal"):  # it holds the latest rows
        files.to_write(log, _UPDATE)
    return real(f"{Path(copy).as_uri()}?{query}" if is_a_uri else copy, *args, **kwargs)


# A model that is built for a check has meta tensors, which have no elements to save.


def _are_meta(tensors: Any) -> bool:
    return any(getattr(each, "is_meta", False) for each in tensors)


def _without_meta(real: _Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    return real({} if _are_meta(tensors.values()) else tensors, *args, **kwargs)


def _save_model(real: _Function, model: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
    empty = sys.modules["torch"].nn.Module()
    real(empty if _are_meta(model.parameters()) else model, filename, *args, **kwargs)


def _save_pretrained(real: _Function, model: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
    if not _are_meta(model.parameters()):
        return real(model, save_directory, *args, **{**kwargs, "push_to_hub": False})
    model.config.save_pretrained(save_directory)
    return Path(save_directory, "model.safetensors").write_bytes(b"\0")


def _pickle(real: _Function, tensor: Any, protocol: int) -> Any:
    with sys.modules["torch"]._C.DisableTorchFunction():
        return real(tensor, protocol)
