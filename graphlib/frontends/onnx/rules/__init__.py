"""The operators' rules, one file a family. Importing a file fills the table."""

from modelviz.graphlib.frontends.onnx.infer.context import RULES
from modelviz.graphlib.frontends.onnx.rules import (  # noqa: F401
    attention,
    classical,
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

__all__ = ["RULES"]
