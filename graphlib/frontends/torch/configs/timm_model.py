"""Builds the model that a timm `config.json` describes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import timm

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.frontends.torch.configs.keys import Built, read_settings, require_within_limits
from modelviz.graphlib.frontends.torch.weightless import weightless

_ARGUMENTS = ("num_classes", "global_pool", "in_chans", "img_size")
_READ_FILES = ("pretrained", "checkpoint_path", "cache_dir")
"""How the arguments start that would have timm download or unpickle weights."""


def build(written: Mapping[str, Any], path: str, settings: Mapping[str, object]) -> Built:
    name = str(written["architecture"])
    if ":" in name or not timm.is_model(name):  # with a colon, timm would fetch another config
        hint = did_you_mean(name, timm.list_models()) or "a newer timm may have it"
        raise ModelvizError(f"{path}: timm {timm.__version__} has no {quote(name)}; {hint}")
    arguments = {key: written[key] for key in _ARGUMENTS[:1] if key in written} | written.get(
        "model_args", {}
    )
    arguments |= read_settings(settings, [*_ARGUMENTS, *arguments], path)
    arguments = {key: value for key, value in arguments.items() if not key.startswith(_READ_FILES)}
    require_within_limits(arguments, path)
    card = written.get("pretrained_cfg", written)  # older configs have its keys at the top
    overlay = {key: card[key] for key in ("input_size", "fixed_input_size") if key in card}
    if "input_size" in overlay:
        overlay["input_size"] = tuple(overlay["input_size"])
        arguments.setdefault("in_chans", overlay["input_size"][0])
    with weightless():
        return Built(timm.create_model(name, pretrained_cfg_overlay=overlay, **arguments).eval())
