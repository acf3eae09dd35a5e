"""`--weights`: whether a checkpoint would load into a module."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.frontends.torch.weightless import weightless
from modelviz.graphlib.frontends.torch.weights.checkpoint import files_of, read_checkpoint
from modelviz.graphlib.frontends.torch.weights.differences import (
    Differences,
    about_dtypes,
    differences,
    explain,
    stored_once,
)
from modelviz.graphlib.frontends.torch.weights.libraries import adapter_for, as_placed, is_adapter


def compare(module: Any, path: str, *, is_from_a_config: bool = False) -> list[Diagnostic]:
    """The module is one that was built for this check, since its loading hooks are run."""
    files = files_of(Path(path))
    state: Any = copy.copy(read_checkpoint(files))  # a copy keeps the versions of the layers that saved it
    own, placed, name = module.state_dict(keep_vars=True), state, path
    if is_adapter(files[0]):
        own, name = adapter_for(module, files[0], state), f"the PEFT adapter {path}"
        found = differences(own, state)
    else:
        if is_from_a_config or files[0].suffix.lower() == ".safetensors":  # whose loaders tie weights again
            state.update(stored_once(own, state))
        found = _refused_by(module, own, state)
        if any(found) and is_from_a_config:
            placed = as_placed(module, state, path)
            found = _refused_by(module, own, placed)
    if any(found):
        return [explain(own, placed, found, f"{name} doesn't fit {type(module).__name__}", Location(path))]
    return about_dtypes(own, state, path, Location(path))


def _refused_by(module: nn.Module, own: Mapping[str, Any], state: Mapping[str, Any]) -> Differences:
    """PyTorch is asked, since a layer may accept the keys of its older versions."""
    plain = differences(own, state)
    if not any(plain):
        return plain
    try:
        with weightless():
            missing, unexpected = module.load_state_dict(state, strict=False)
    except Exception:  # a shape differs, or a hook needs the data
        return plain
    return Differences(missing, unexpected)
