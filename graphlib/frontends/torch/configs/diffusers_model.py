"""Builds the model that a diffusers `config.json` describes, from the classes in diffusers alone."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import diffusers

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import did_you_mean, quote
from modelviz.graphlib.frontends.torch.configs.keys import Built, read_settings, require_within_limits
from modelviz.graphlib.frontends.torch.weightless import weightless


def build(written: Mapping[str, Any], path: str, settings: Mapping[str, object]) -> Built:
    name = str(written["_class_name"])
    found: Any = getattr(diffusers, name, None)
    if found is None:
        hint = did_you_mean(name, dir(diffusers)) or "a newer diffusers may have it"
        raise ModelvizError(f"{path}: diffusers {diffusers.__version__} has no {quote(name)}; {hint}")
    if not (isinstance(found, type) and any(base.__name__ == "ModelMixin" for base in found.__mro__)):
        raise ModelvizError(
            f"{path}: {name} is not a model; name a part of the pipeline that is, such as its unet or vae"
        )
    model_class: Any = found
    takes = inspect.signature(model_class.__init__).parameters
    keys = {key: value for key, value in written.items() if key in takes or key == "_class_name"}
    keys |= read_settings(settings, takes, path)
    require_within_limits(keys, path)
    with weightless():
        return Built(model_class.from_config(keys).eval())
