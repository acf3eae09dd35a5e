"""The rules of `keras.ops` calls, and of the TensorFlow calls in Keras 2. Importing this fills `FUNCTIONS`."""

from modelviz.graphlib.frontends.keras.rules.base import FUNCTIONS
from modelviz.graphlib.frontends.keras.rules.functions import (
    arithmetic,
    indexing,
    layout,
    signals,
    tensorflow,
)

__all__ = ["FUNCTIONS", "arithmetic", "indexing", "layout", "signals", "tensorflow"]
