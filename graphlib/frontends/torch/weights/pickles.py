"""Reads what `torch.save` wrote. Tensors come as meta tensors, and no name in the file is ever imported or called.

`torch.load(weights_only=True)` refuses sound files: those with a dict subclass, a deque or pickle protocol 4.
"""

from __future__ import annotations

import pickle
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.torch.tensors import blank


class Unread(dict[Any, Any]):
    """Stands for any class, function or object. It keeps only items, since weights may lie in a dict subclass."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object) -> Unread:
        return Unread()

    def __setstate__(self, state: object) -> None:
        pass

    append = extend = add = __setstate__


def _sparse(layout: object, parts: tuple[Any, ...]) -> torch.Tensor:
    *_, values = filter(torch.is_tensor, parts)
    return blank(next(part for part in parts if isinstance(part, tuple)), values.dtype)


_TENSORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_qtensor"],
        lambda dtype, offset, shape, *_: blank(shape, dtype),
    ),
    **dict.fromkeys(
        ["Parameter", "_rebuild_parameter", "_rebuild_parameter_with_state"], lambda tensor, *_: tensor
    ),
    **dict.fromkeys(["_rebuild_from_type", "_rebuild_from_type_v2"], lambda make, kind, args, _: make(*args)),
    "_rebuild_tensor_v3": lambda storage, offset, shape, *more: blank(shape, more[3]),
    "_rebuild_device_tensor_from_cpu_tensor": lambda tensor, dtype, *_: blank(tensor.shape, dtype),
    "_rebuild_meta_tensor_no_storage": lambda dtype, shape, *_: blank(shape, dtype),
    "_rebuild_wrapper_subclass": lambda kind, dtype, shape, *_: blank(shape, dtype),
    "_rebuild_sparse_tensor": _sparse,
    "Size": lambda sizes: sizes,
}
"""What stands for each of the functions with which PyTorch makes a tensor again. A storage arrives as its dtype."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")  # for the text of Python 2
        self.storage_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module.partition(".")[0] != "torch":
            return Unread
        if name.endswith("Storage"):
            kind: Any = torch.serialization.StorageType
            return torch.uint8 if name == "UntypedStorage" else kind(name).dtype
        known = vars(torch).get(name)
        return known if isinstance(known, torch.dtype) else _TENSORS.get(name, Unread)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":
            return Unread
        _, dtype, key, _, count, *_ = saved
        self.storage_bytes[key] = count * dtype.itemsize
        return dtype


def read_pickle(path: Path) -> Any:
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        return _from_zip(file, path) if is_zip else _from_the_old_format(file, path)


def _from_zip(file: IO[bytes], path: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise ModelvizError(f"can't read {path}: it is a TorchScript program, not a state dict")
        if "data.pkl" not in members:
            raise ValueError("the archive has no data.pkl")
        with archive.open(members["data.pkl"]) as pickled:
            pickled._expected_crc = None  # type: ignore[attr-defined]  # PyTorch may be told to write none
            return _Unpickler(pickled).load()


def _from_the_old_format(file: IO[bytes], path: Path) -> Any:
    """Before PyTorch 1.6: three pickles of header, the content, a list of keys, then each storage with its size."""
    if file.read(tarfile.BLOCKSIZE)[257:262] == b"ustar":
        raise ModelvizError(f"can't read {path}: it has PyTorch's first format, a tar file; save it again")
    file.seek(0)
    if _Unpickler(file).load() != torch.serialization.MAGIC_NUMBER:
        raise ValueError("torch.save did not write it")
    for _ in "version", "system":
        _Unpickler(file).load()
    content = (reader := _Unpickler(file)).load()
    _Unpickler(file).load()
    needed, size = file.tell() + sum(8 + each for each in reader.storage_bytes.values()), path.stat().st_size
    if size < needed:
        raise EOFError(f"it has {size:,} of its {needed:,} bytes")
    return content
