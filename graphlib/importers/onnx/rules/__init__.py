"""The operators' rules, one file a family. Importing a file fills the table."""

from modelviz.graphlib.importers.onnx.call import RULES
from modelviz.graphlib.importers.onnx.rules import (
    attention,
    elementwise,
    indexing,
    layers,
    layout,
    reductions,
    runtime,
    sequences,
    sources,
    windows,
)

__all__ = [
    "RULES",
    "attention",
    "elementwise",
    "indexing",
    "layers",
    "layout",
    "reductions",
    "runtime",
    "sequences",
    "sources",
    "windows",
]
