"""The object that `--set config.width=64` and `--set config=@base.yaml` give to a constructor."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.user_code import literal

SUFFIXES = (".yaml", ".yml", ".json", ".toml")


class Config(dict[str, Any]):
    """It reads as `config.width` and as `config["width"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the config has no {name!r}", name=name, obj=self)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return list(map(str, self))


def as_config(value: Any) -> Any:
    """YAML 1.1 takes `1e-3` for text, which no author means."""
    if isinstance(value, Mapping):
        return Config({key: as_config(each) for key, each in value.items()})
    if isinstance(value, list):
        return list(map(as_config, value))
    return (
        number
        if isinstance(value, str) and "e" in value and isinstance(number := literal(value), float)
        else value
    )


def read_config(path: str) -> Any:
    import tomllib

    import yaml

    suffix = Path(path).suffix.lower()
    try:
        if suffix not in SUFFIXES or os.path.getsize(path) > limits.FILE_BYTES:
            raise ValueError(f"it must be YAML, JSON or TOML, of at most {limits.FILE_BYTES // 2**20} MB")
        data = Path(path).read_bytes()
        if suffix == ".toml":
            return as_config(tomllib.loads(data.decode("utf-8-sig")))
        content = json.loads(data) if suffix == ".json" else yaml.safe_load(data)
        if _values_in(content, {}) > len(data) + limits.ALIASED_VALUES:
            raise ValueError(f"its aliases stand for more than {limits.ALIASED_VALUES:,} values, the limit")
        return as_config(content)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise ModelvizError(f"can't read the config {path}: {reason}") from None


def _values_in(value: object, counts: dict[int, int]) -> int:
    """With every alias written out."""
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in counts:
        parts = value.values() if isinstance(value, dict) else value
        counts[id(value)] = 1 + sum(_values_in(each, counts) for each in parts)
    return counts[id(value)]


def arguments_from(settings: Mapping[str, object]) -> dict[str, Any]:
    """
    >>> arguments_from({"config.width": "64", "config.mlp.act": "gelu", "depth": "2"})
    {'config': {'width': 64, 'mlp': {'act': 'gelu'}}, 'depth': 2}
    """
    arguments = Config()
    for key in sorted(settings, key=lambda key: key.count(".") if key.partition(".")[0] in settings else 0):
        *holders, name = key.split(".")
        holder, value = arguments, settings[key]
        for each in holders:
            holder = holder.setdefault(each, Config())
            if not isinstance(holder, Config):
                raise ModelvizError(f"can't set {key}: {each} is {holder!r}, which has no fields")
        if isinstance(value, str) and value.startswith("@") and value.lower().endswith(SUFFIXES):
            holder[name] = read_config(value[1:])
        else:
            holder[name] = Config(value) if type(value) is dict else literal(value)
    return arguments
