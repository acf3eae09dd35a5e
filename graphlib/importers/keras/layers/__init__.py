"""The rules of Keras's built-in layers, one file a family. Importing this fills `LAYERS`."""

from modelviz.graphlib.importers.keras.layer import LAYERS
from modelviz.graphlib.importers.keras.layers import (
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
