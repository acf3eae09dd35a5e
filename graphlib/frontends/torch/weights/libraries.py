"""Asks the Hugging Face libraries where they would put a checkpoint's weights."""

from __future__ import annotations

import copy
import io
import os
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.torch.faults.torch_errors import with_its_type
from modelviz.graphlib.frontends.torch.tensors import blank
from modelviz.graphlib.frontends.torch.weightless import weightless


def as_placed(module: Any, state: dict[str, Any], path: str) -> dict[str, Any]:
    """`state` under the names that `from_pretrained` gives it: published checkpoints often have older ones."""
    if hasattr(module, "base_model_prefix"):
        return _placed_by_transformers(module, state, path)
    for name in (
        "_fix_state_dict_keys_on_load",
        "_convert_deprecated_attention_blocks",
    ):  # diffusers, new and old
        if hasattr(module, name):
            getattr(module, name)(state)
            break
    return state


def _placed_by_transformers(module: Any, state: dict[str, Any], path: str) -> dict[str, Any]:
    in_one_thread = mock.patch.dict(
        os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"
    )  # others would not be weightless
    try:
        with redirect_stderr(io.StringIO()), in_one_thread, weightless():  # it has a progress bar
            _, info = type(module).from_pretrained(
                None,
                config=module.config,
                state_dict=dict(state),
                ignore_mismatched_sizes=True,
                use_kernels=False,
                output_loading_info=True,
            )
    except Exception as error:
        if "conversion" in str(error):  # weights that it joins, such as experts, don't fit each other
            return state
        raise ModelvizError(f"transformers can't compare {path}: {with_its_type(error)}") from None
    placed = {key: value for key, value in module.state_dict().items() if key not in info["missing_keys"]}
    for misfit in info["mismatched_keys"]:
        if isinstance(misfit, str):  # before version 5, it gives no shapes
            return state
        placed[misfit[0]] = blank(misfit[1], torch.float32)
    return placed | dict.fromkeys(sorted(info["unexpected_keys"]))


def is_adapter(file: Path) -> bool:
    return file.stem == "adapter_model" and file.with_name("adapter_config.json").is_file()


def adapter_for(module: Any, file: Path, state: Mapping[str, Any]) -> dict[str, Any]:
    """What PEFT would save of the adapter that is described beside `file`, with `module` as its base."""
    try:
        import peft
    except ImportError:
        raise ModelvizError(f"{file} is a PEFT adapter, and comparing one needs: pip install peft") from None
    try:
        with weightless():
            if not isinstance(module, peft.PeftModel):
                config: Any = peft.PeftConfig.from_pretrained(str(file.parent))
                vars(config).update(
                    init_lora_weights=False, megatron_config=None
                )  # these need data, or run code
                module = peft.get_peft_model(copy.deepcopy(module), config)
            least, most = (
                peft.get_peft_model_state_dict(module, save_embedding_layers=each) for each in (False, True)
            )
    except Exception as error:
        raise ModelvizError(
            f"PEFT can't put {file} on {type(module).__name__}: {with_its_type(error)}"
        ) from None
    return {key: value for key, value in most.items() if key in least or key in state}
