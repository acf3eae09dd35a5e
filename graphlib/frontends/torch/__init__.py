"""Imports PyTorch modules and Hugging Face configs. This file imports neither library.

`forward` is run on meta tensors, which have a shape and no data (trace/). A call that fails is explained, and the run
goes on after it (faults/). Sizes with names take several runs (symbolic/). The result is an ordinary model (emit/).
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from modelviz.graphlib.base.errors import missing_extra
from modelviz.graphlib.frontends.common.front_end import NotAModel, Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.ir.model import Model

SUFFIXES: dict[str, bool] = {}


def claims(target: Target) -> bool:
    return target.is_instance_of("torch", "Module") or bool(target.config_with("model_type"))


def load(target: Target, request: Request) -> Model:
    if not (config := target.config_with("model_type")):
        return _load_module(target.value, request)
    if target.found:
        raise NotAModel
    return _load_config(config, target.path, request)


def require_torch() -> None:
    if find_spec("torch") is None:
        raise missing_extra("torch", "checking a PyTorch module")


def building() -> AbstractContextManager[None]:
    """While this lasts, a module that is made gets no weights."""
    require_torch()
    from modelviz.graphlib.frontends.torch.weightless import weightless

    return weightless()


def warm_up() -> None:
    """Check a tiny module, which makes PyTorch load all that it loads only at first use."""
    from torch import nn

    from modelviz.graphlib.shapes.parse_template import read_template

    with guarded(), building():
        module = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.ReLU())
    _load_module(module, Request({"x": read_template("f32[2, 2]")}))


def _load_module(module: Any, request: Request) -> Model:
    """The model of a live `nn.Module`, which is left as it was."""
    require_torch()
    module = getattr(module, "_orig_mod", module)
    if "transformers" in sys.modules and any(
        base.__name__ == "PreTrainedModel" for base in type(module).__mro__
    ):
        from modelviz.graphlib.frontends.torch.huggingface import model_of_pretrained

        return model_of_pretrained(module, request.inputs)
    from modelviz.graphlib.frontends.torch.loading import model_of

    return model_of(module, request.inputs)


def _load_config(config: Mapping[str, Any], path: str, request: Request) -> Model:
    """The model that a Hugging Face config describes. `request.vars` overrides its keys."""
    if find_spec("torch") is None or find_spec("transformers") is None:
        raise missing_extra("transformers", "reading a Hugging Face config")
    from modelviz.graphlib.frontends.torch.huggingface import model_of_config

    with guarded():
        return model_of_config(config, path, request)
