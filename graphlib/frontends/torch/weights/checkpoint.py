"""Reads a checkpoint's names, shapes and dtypes, as meta tensors. No tensor data is read, and no code is run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from modelviz.graphlib.base.errors import Malformed, ModelvizError, missing_extra
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends.common.files import require_content
from modelviz.graphlib.frontends.torch.tensors import blank
from modelviz.graphlib.frontends.torch.weights.pickles import Unread, read_pickle

_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_NESTS = ("state_dict", "model", "model_state_dict", "module", "model_state", "net", "weights", "params")
"""The keys under which training scripts commonly keep the weights, beside the optimiser and the epoch."""
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5,6})(\.\w+)")
"""As the Hugging Face libraries name them. `fold-1-of-2.pt` is a whole checkpoint."""
_MAIN_FILES = ("model", "pytorch_model", "diffusion_pytorch_model", "adapter_model")
"""What `from_pretrained` looks for in a folder."""
_TRAINERS_FILES = ("optimizer", "scheduler", "scaler", "rng_state", "training_args")
_DTYPES = {
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("uint", "int", "float")
        for bits in (8, 16, 32, 64)
    },
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
"""PyTorch's name for each dtype of safetensors."""
UNKNOWN_DTYPE = torch.bits8


def read_checkpoint(files: Sequence[Path]) -> Mapping[str, Any]:
    states = [_read_file(file) for file in files]
    return states[0] if len(states) == 1 else {key: value for state in states for key, value in state.items()}


def nest_in(content: Mapping[Any, Any]) -> tuple[list[str], Mapping[Any, Any]]:
    """The keys that lead to the weights in a training checkpoint, and what is there."""
    path: list[str] = []
    while len(path) < len(_NESTS):
        # A tensor with no axes, such as the last loss, is no sign that the weights are here.
        is_here = any(isinstance(value, torch.Tensor) and value.ndim for value in content.values())
        inner = [key for key, value in content.items() if _has_tensors(value)]
        known = [key for key in _NESTS if _has_tensors(content.get(key), depth=2)]
        if not known and (len(inner) != 1 or is_here):
            break
        path.append((known or inner)[0])
        content = content[path[-1]]
    return path, content


def _has_tensors(value: object, depth: int = 0) -> bool:
    return isinstance(value, Mapping) and any(
        isinstance(each, torch.Tensor) or (depth > 0 and _has_tensors(each, depth - 1))
        for each in value.values()
    )


def files_of(path: Path) -> list[Path]:
    """`path` is a file, the index or any shard of a sharded checkpoint, or a folder that holds one."""
    if path.is_dir():
        path = _checkpoint_in(path)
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


def _checkpoint_in(folder: Path) -> Path:
    endings = [ending for suffix in _SUFFIXES for ending in (f"{suffix}.index.json", suffix)]
    for name in _MAIN_FILES:
        for ending in endings:
            if (file := folder / f"{name}{ending}").is_file():
                return file
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.name.lower().endswith(tuple(endings)) and not file.name.startswith((".", *_TRAINERS_FILES))
    ]
    files = [file for file in files if file.suffix == ".json"] or files
    if len({Path(_SHARD.sub(r"\1\3", file.name)).stem for file in files}) != 1:
        raise ModelvizError(
            f"{folder} holds {listed(f.name for f in files) or 'no checkpoint'}; name one file"
        )
    return files[-1]


def _is_shard_like(file: Path, shard: re.Match[str]) -> bool:
    match = _SHARD.fullmatch(file.name)
    return bool(match and match.groups() == shard.groups())


def _read_file(file: Path) -> Mapping[str, Any]:
    try:
        require_content(str(file))
        content = _read_safetensors(file) if file.suffix.lower() == ".safetensors" else read_pickle(file)
    except Malformed as malformed:
        raise ModelvizError(f"can't read {file}: {malformed}; {malformed.diagnostic.help}") from None
    except ModelvizError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ModelvizError(f"can't read {file}: {error.strerror}") from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelvizError(
            f"can't read {file}: it is damaged, cut short or no checkpoint ({reason})"
        ) from None
    state = nest_in(content)[1] if isinstance(content, Mapping) else content
    places = [content, *(map(content.get, _NESTS) if isinstance(content, Mapping) else ())]
    if not _has_tensors(state) and any(isinstance(each, Unread) and not each for each in places):
        raise ModelvizError(
            f"{file} holds a pickled object, and reading that would run code; save model.state_dict() instead"
        )
    if not _has_tensors(state):
        keys = f"; its keys are {listed(state)}" if isinstance(state, Mapping) and state else ""
        raise ModelvizError(f"{file} holds no state dict under a key that modelviz knows{keys}")
    weights: Mapping[str, Any] = state
    return weights


def _read_safetensors(file: Path) -> dict[str, torch.Tensor]:
    try:
        from safetensors import safe_open
    except ImportError:
        raise missing_extra("torch", "reading a .safetensors file") from None
    with safe_open(file, "numpy") as opened:
        headers = {key: opened.get_slice(key) for key in opened.keys()}  # noqa: SIM118 (it is no dict)
        return {
            key: blank(
                header.get_shape(), vars(torch).get(_DTYPES.get(header.get_dtype(), ""), UNKNOWN_DTYPE)
            )
            for key, header in headers.items()
        }
