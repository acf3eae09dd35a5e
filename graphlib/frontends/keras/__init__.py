"""Keras 2 and 3 models, read from their configs. Keras is never imported, and nothing in a file is run."""

from __future__ import annotations

import os

from modelviz.graphlib.frontends.common.front_end import NotAModel, Target
from modelviz.graphlib.frontends.common.request import Request, refuse_vars
from modelviz.graphlib.ir.model import Model

SUFFIXES = {".keras": True, ".h5": False, ".hdf5": False}


def claims(target: Target) -> bool:
    is_live = target.is_instance_of("keras", "Model") or target.is_instance_of("tf_keras", "Model")
    return is_live or target.suffix in SUFFIXES or bool(target.config_with("class_name", "config"))


def is_unzipped(path: str) -> bool:
    """Whether this is the config in a folder that `save(zipped=False)` wrote."""
    folder, name = os.path.split(path)
    return name == "config.json" and os.path.isfile(os.path.join(folder, "model.weights.h5"))


def load(target: Target, request: Request) -> Model:
    config = target.config_with("class_name", "config")
    if config and target.found and not is_unzipped(target.path):
        raise NotAModel
    refuse_vars(request, f"{target.path} has no vars; to change a size, use --input")
    from modelviz.graphlib.frontends.keras.loading import load_config
    from modelviz.graphlib.frontends.keras.read.archive import read_config
    from modelviz.graphlib.frontends.keras.read.live import config_of

    if not target.path:
        return load_config(config_of(target.value), None, request)
    model = load_config(config or read_config(target.path), target.path, request)
    folder = os.path.basename(os.path.dirname(os.path.abspath(target.path)))
    return model._replace(name=folder) if is_unzipped(target.path) else model
