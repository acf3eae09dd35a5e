"""Imports PyTorch modules and Hugging Face configs. This file imports neither library.

`forward` is run on meta tensors, which have a shape and no data (trace/). A call that fails is explained, and the run
goes on after it (faults/). Sizes with names take several runs (symbolic/). The result is an ordinary model (emit/).
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from importlib import import_module
from importlib.util import find_spec
from types import MethodType
from typing import Any

from modelviz.graphlib.base.errors import ModelvizError, missing_extra
from modelviz.graphlib.base.gc_pause import making_what_lasts
from modelviz.graphlib.frontends.common.front_end import NotAModel, Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model

SUFFIXES: dict[str, bool] = {}

_CONFIGS = (
    ("diffusers", ("_class_name", "_diffusers_version")),
    ("transformers", ("model_type",)),
    ("timm", ("architecture", "pretrained_cfg")),
    ("timm", ("architecture", "num_classes")),
    ("diffusers", ("_class_name",)),
)
"""The keys by which each library's config.json is known."""


def claims(target: Target) -> bool:
    if target.path:
        return target.suffix == ".json" and bool(_config_of(target))
    return Target(value=_split(target.value)[0]).is_instance_of("torch", "Module")


def load(target: Target, request: Request) -> Model:
    if not (found := _config_of(target)):
        return _load_module(target.value, request)
    if target.found:
        raise NotAModel
    return _load_config(*found, target.path, request)


def load_from_hub(name: str, request: Request) -> Model:
    if find_spec("huggingface_hub") is None:
        raise missing_extra("transformers", "reading a model from the Hugging Face Hub")
    from modelviz.graphlib.frontends.torch.configs.hub import fetch_config

    if not (found := _config_of(Target(fetch_config(name)))):
        raise ModelvizError(f"{name}: its config.json is not one of transformers, timm or diffusers")
    return _load_config(*found, name, request)


def _config_of(target: Target) -> tuple[str, dict[str, Any]] | None:
    """The library whose config this is, and its content."""
    return next(
        ((library, config) for library, keys in _CONFIGS if (config := target.config_with(*keys))), None
    )


def _split(value: object) -> tuple[Any, str]:
    """The module, and the name of the method to run."""
    if not isinstance(value, MethodType):
        return value, "forward"
    owner = value.__self__
    names = (name for name in dir(type(owner)) if getattr(type(owner), name, None) is value.__func__)
    return owner, next(names, value.__name__)


def require_torch() -> None:
    if find_spec("torch") is None:
        raise missing_extra("torch", "checking a PyTorch module")


def warm_up(imported: Collection[str] | None) -> None:
    """Load what every check needs, and those of PyTorch's slow modules that were `imported` before, or else all."""
    from modelviz.graphlib.frontends.torch.compat import IMPORTED_AT_FIRST_USE

    for name in f"{__name__}.inputs.choose", f"{__name__}.building", "numpy.random":
        import_module(name)
    for name in IMPORTED_AT_FIRST_USE:
        if imported is None or name in imported:
            import_module(name)


def _load_module(value: Any, request: Request) -> Model:
    """The model of a live `nn.Module` or of one of its methods. The module is left as it was."""
    require_torch()
    from modelviz.graphlib.frontends.torch.compat import uncompiled
    from modelviz.graphlib.frontends.torch.inputs.choose import model_for

    module, method = _split(value)
    model = model_for(uncompiled(module), method, request)
    if not request.weights:
        return model
    from modelviz.graphlib.frontends.torch.weights.compare import compare

    return model._replace(diagnostics=[*model.diagnostics, *compare(module, request.weights)])


def _load_config(library: str, config: Mapping[str, Any], path: str, request: Request) -> Model:
    """The model that a config describes. `request.vars` overrides its keys."""
    if find_spec("torch") is None or find_spec(library) is None:
        raise missing_extra(library, f"reading a {library.replace('transformers', 'Hugging Face')} config")
    with making_what_lasts():
        from modelviz.graphlib.frontends.torch.configs.loading import model_of_config

    return model_of_config(library, config, path, request)
