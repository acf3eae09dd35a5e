"""The rules of `keras.ops` calls. Importing a file enters its rules in `FUNCTIONS`."""

from modelviz.graphlib.frontends.keras.rules.functions import arithmetic, indexing, layout, signals

__all__ = ["arithmetic", "indexing", "layout", "signals"]
