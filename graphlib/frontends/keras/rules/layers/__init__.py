"""The rules of Keras's built-in layers, one file a family. Importing a file enters its rules in `LAYERS`."""

from modelviz.graphlib.frontends.keras.rules.layers import (
    attention,
    core,
    images,
    merging,
    preprocessing,
    recurrent,
    wrappers,
)

__all__ = ["attention", "core", "images", "merging", "preprocessing", "recurrent", "wrappers"]
