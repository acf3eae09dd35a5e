"""Reads a checkpoint's names, shapes and dtypes, as meta tensors. No tensor data is read, and no code is run."""

from __future__ import annotations

import json
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

from modelviz.graphlib.base.errors import Malformed, ModelvizError, missing_extra
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.common.files import require_content
from modelviz.graphlib.frontends.torch.tensors import blank

_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_NESTS = ("state_dict", "model", "model_state_dict", "module", "model_state", "net", "weights", "params")
"""The keys under which training scripts commonly keep the weights, beside the optimiser and the epoch."""
_SHARD = re.compile(r"(.*)-\d+-of-(\d+)(\.\w+)")
_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "U16": torch.uint16,
    "I32": torch.int32,
    "U32": torch.uint32,
    "I64": torch.int64,
    "U64": torch.uint64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


def read_checkpoint(name: str) -> Mapping[str, Any]:
    """`name` is a file, the index or any shard of a sharded checkpoint, or a folder that holds one."""
    files = _files_of(Path(name))
    states = [_read_file(file) for file in files]
    return states[0] if len(states) == 1 else {key: value for state in states for key, value in state.items()}


def nest_in(content: Mapping[Any, Any]) -> tuple[list[str], Mapping[Any, Any]]:
    """The keys that lead to the weights in a training checkpoint, and what is there."""
    path: list[str] = []
    while len(path) < len(_NESTS):
        inner = [key for key, value in content.items() if _has_tensors(value)]
        known = [key for key in _NESTS if isinstance(content.get(key), Mapping)]
        if not known and (len(inner) != 1 or _has_tensors(content)):
            break
        path.append((known or inner)[0])
        content = content[path[-1]]
    return path, content


def _has_tensors(value: object) -> bool:
    return isinstance(value, Mapping) and any(isinstance(each, torch.Tensor) for each in value.values())


def _files_of(path: Path) -> list[Path]:
    if path.is_dir():
        found = (sorted(path.glob(pattern)) for s in _SUFFIXES for pattern in (f"*{s}.index.json", f"*{s}"))
        files = next(filter(None, found), [])
        if len({_SHARD.sub(r"\1\3", file.name) for file in files}) != 1:
            raise ModelvizError(
                f"{path} holds {listed(f.name for f in files) or 'no checkpoint'}; name one file"
            )
        path = files[0]
    if not path.is_file():
        raise ModelvizError(f"no such file: {path}")
    if path.suffix == ".json":
        try:
            shards = json.loads(path.read_bytes())["weight_map"].values()
            return [path.parent / shard for shard in dict.fromkeys(shards)]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise ModelvizError(
                f"{path} is not the index of a checkpoint: it has no valid weight_map"
            ) from None
    if match := _SHARD.fullmatch(path.name):
        files = [each for each in sorted(path.parent.iterdir()) if _is_shard_like(each, match)]
        if len(files) != int(match[2]):
            raise ModelvizError(
                f"{path} is one of {int(match[2]):,} shards, but its folder has {len(files):,}"
            )
        return files
    return [path]


def _is_shard_like(file: Path, shard: re.Match[str]) -> bool:
    match = _SHARD.fullmatch(file.name)
    return bool(match and match.groups() == shard.groups())


def _read_file(file: Path) -> Mapping[str, Any]:
    try:
        require_content(str(file))
        content = _read_safetensors(file) if file.suffix.lower() == ".safetensors" else _read_pickle(file)
    except Malformed as malformed:
        raise ModelvizError(f"can't read {file}: {malformed}; {malformed.diagnostic.help}") from None
    except ModelvizError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ModelvizError(f"can't read {file}: {error.strerror}") from None
    except Exception as error:
        raise ModelvizError(f"can't read {file}: {_what_is_wrong(error)}") from None
    state = nest_in(content)[1] if isinstance(content, Mapping) else content
    if isinstance(state, _Unread) or (state is content and isinstance(_get(state, "model"), _Unread)):
        raise ModelvizError(
            f"{file} holds a pickled object, and reading that would run code; save model.state_dict() instead"
        )
    if not _has_tensors(state):
        keys = f"; its keys are {listed(state)}" if isinstance(state, Mapping) and state else ""
        raise ModelvizError(f"{file} holds no state dict under a key that modelviz knows{keys}")
    weights: Mapping[str, Any] = state
    return weights


def _get(content: object, key: str) -> object:
    return content.get(key) if isinstance(content, Mapping) else None


def _what_is_wrong(error: Exception) -> str:
    """PyTorch's own message advises turning its safeguard off, so only the reason is taken from it."""
    if found := re.search(r"(?:unsupported|Unsupported global:) GLOBAL (\S+)", str(error)):
        return f"it would run {found[1]} as it is loaded, and modelviz runs nothing from a checkpoint"
    if "TorchScript" in str(error):
        return "it is a TorchScript program, not a state dict"
    reason = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0].partition(". ")[0]
    return f"it is damaged, cut short or no checkpoint ({reason or type(error).__name__})"


def _read_safetensors(file: Path) -> dict[str, torch.Tensor]:
    try:
        from safetensors import safe_open
    except ImportError:
        raise missing_extra("torch", "reading a .safetensors file") from None
    with safe_open(file, "numpy") as opened:
        headers = {key: opened.get_slice(key) for key in opened.keys()}  # noqa: SIM118 (it is no dict)
        return {
            key: blank(header.get_shape(), _DTYPES.get(header.get_dtype(), torch.uint8))
            for key, header in headers.items()
        }


def _read_pickle(file: Path) -> Any:
    """Classes that PyTorch doesn't trust, such as Lightning's hyperparameters, get stand-ins that do nothing."""
    with warnings.catch_warnings(action="ignore"):
        if not zipfile.is_zipfile(
            file
        ):  # the format before PyTorch 1.6, where only fake tensors skip the data
            with FakeTensorMode():
                content = torch.load(file, map_location="meta", weights_only=True)
            state: Any = nest_in(content)[1] if isinstance(content, Mapping) else {}
            state.update({key: blank(x.shape, x.dtype) for key, x in state.items() if torch.is_tensor(x)})
            return content
        untrusted = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        stand_ins: list[Any] = [(_stand_in_for(name), name) for name in untrusted]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, map_location="meta", weights_only=True)


class _Unread:
    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _UnreadDict:
    """PyTorch fills in only the plain kinds of dict."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()


def _stand_in_for(name: str) -> type:
    return _UnreadDict if name.lower().endswith("dict") else _Unread
