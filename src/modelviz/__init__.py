"""A type checker for neural networks that draws what it finds.

>>> import modelviz as mv
>>> tokens = mv.Input("tokens", "u32[batch, 8]")
>>> mv.check(mv.Model(mv.Embedding(65, 16)(tokens))).outputs
{'embedding_0': f32[batch, 8, 16]}
"""

from modelviz._api import Diagram, Model, Report, Template, check, draw, load
from modelviz.graphlib import ops as _ops
from modelviz.graphlib.builder import Input, Sequential, block
from modelviz.graphlib.diagnostics import Diagnostic, ModelvizError
from modelviz.graphlib.ops import *  # noqa: F403 (one class for each op)
from modelviz.graphlib.values import Value

__all__ = [
    "Diagnostic",
    "Diagram",
    "Input",
    "Model",
    "ModelvizError",
    "Report",
    "Sequential",
    "Template",
    "Value",
    "block",
    "check",
    "draw",
    "load",
]
__all__ += _ops.__all__
