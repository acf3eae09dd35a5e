"""The rules of Keras's built-in layers, one file a family. Importing this fills `LAYERS`."""

from modelviz.graphlib.frontends.keras.rules.base import LAYERS
from modelviz.graphlib.frontends.keras.rules.layers import (
    attention,
    core,
    images,
    merging,
    preprocessing,
    recurrent,
    reshaping,
    wrappers,
)

__all__ = [
    "LAYERS",
    "attention",
    "core",
    "images",
    "merging",
    "preprocessing",
    "recurrent",
    "reshaping",
    "wrappers",
]
