"""Imports PyTorch modules and Hugging Face configs. This file imports neither library.

`forward` is run on meta tensors (tracing.py), with a stand-in for every function (functions.py) and module call
(modules.py). Named sizes come from comparing several runs (symbolic.py, formulas.py). The result is an ordinary
model, whose ops replay what was recorded (assembly.py, replay.py).
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

from modelviz.graphlib.base.errors import missing_extra
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.ir.model import Model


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
    load_module(module, Request({"x": read_template("f32[2, 2]")}))


def load_module(module: Any, request: Request) -> Model:
    """The model of a live `nn.Module`, which is left as it was."""
    require_torch()
    module = getattr(module, "_orig_mod", module)
    if "transformers" in sys.modules and any(
        base.__name__ == "PreTrainedModel" for base in type(module).__mro__
    ):
        from modelviz.graphlib.frontends.torch.huggingface import model_of_pretrained

        return model_of_pretrained(module, request.inputs)
    from modelviz.graphlib.frontends.torch.load import model_of

    return model_of(module, request.inputs)


def load_config(config: Mapping[str, Any], path: str, request: Request) -> Model:
    """The model that a Hugging Face config describes. `request.vars` overrides its keys."""
    if find_spec("torch") is None or find_spec("transformers") is None:
        raise missing_extra("transformers", "reading a Hugging Face config")
    from modelviz.graphlib.frontends.torch.huggingface import model_of_config

    with guarded():
        return model_of_config(config, path, request)
