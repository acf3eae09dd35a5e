"""`--weights`: whether a checkpoint would load into a module."""

from __future__ import annotations

import copy
import io
from collections.abc import Mapping
from contextlib import redirect_stderr
from typing import Any

from torch import nn

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.frontends.torch.weightless import weightless
from modelviz.graphlib.frontends.torch.weights.checkpoint import read_checkpoint
from modelviz.graphlib.frontends.torch.weights.differences import (
    Differences,
    about_dtypes,
    differences,
    explain,
    stored_once,
)


def compare(module: Any, path: str, *, is_from_a_config: bool = False) -> list[Diagnostic]:
    """The module is one that was built for this check, since its loading hooks are run."""
    state: Any = copy.copy(read_checkpoint(path))  # a copy keeps the versions of the layers that saved it
    own = module.state_dict(keep_vars=True)
    state.update(stored_once(own, state))
    found = _refused_by(module, own, state)
    if any(found) and is_from_a_config and _suits_transformers(module, state):
        return []
    if any(found):
        return [explain(module, state, found, f"{path} doesn't fit {type(module).__name__}", Location(path))]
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


def _suits_transformers(module: Any, state: Mapping[str, Any]) -> bool:
    """A config's model is loaded by `from_pretrained`, which renames the keys of published checkpoints."""
    if not hasattr(module, "base_model_prefix"):
        return False
    try:
        with redirect_stderr(io.StringIO()):  # its progress bar
            _, info = type(module).from_pretrained(
                None,
                config=module.config,
                state_dict=dict(state),
                device_map="meta",
                use_kernels=False,
                output_loading_info=True,
            )
    except Exception:  # as it does for another shape
        return False
    return not (info["missing_keys"] or info["unexpected_keys"])
