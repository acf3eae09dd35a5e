"""From a config to a `Model`, by way of the module that its library builds. Nothing is downloaded."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import PurePath
from typing import Any

import huggingface_hub.constants

from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.gc_pause import making_what_lasts
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.torch.faults import torch_errors
from modelviz.graphlib.frontends.torch.inputs.choose import model_for
from modelviz.graphlib.frontends.torch.weightless import replaced
from modelviz.graphlib.frontends.torch.weights.compare import compare
from modelviz.graphlib.guard.guard import guarded
from modelviz.graphlib.ir.model import Model


def model_of_config(library: str, written: Mapping[str, Any], path: str, request: Request) -> Model:
    with making_what_lasts():
        builder = importlib.import_module(f"{__package__}.{library}_model")
    with ExitStack() as stack:
        try:
            with making_what_lasts():  # the library imports a model's code when it is first built
                for name in getattr(builder, "SLOW_IMPORTS", ()):  # they would be slower under the guard
                    importlib.import_module(name)
                stack.enter_context(guarded())
                stack.enter_context(getattr(builder, "quiet", nullcontext)())
                stack.enter_context(replaced(huggingface_hub.constants, "HF_HUB_OFFLINE", True))
                module, warnings = builder.build(written, path, request.vars)
        except (Malformed, ModelvizError):
            raise
        except Exception as error:  # the config may be sound, and made for another version or other code
            reason = torch_errors.with_its_type(error)
            version = importlib.import_module(library).__version__
            raise ModelvizError(f"{path}: {library} {version} can't build this config: {reason}") from None
        model = model_for(module, "forward", request)
        if request.weights:
            warnings = [*warnings, *compare(module, request.weights, is_from_a_config=True)]
    file = PurePath(path)
    is_named = file.suffix.lower() == ".json" and file.stem != "config"
    return model._replace(
        path=path, name=file.stem if is_named else model.name, diagnostics=[*warnings, *model.diagnostics]
    )
