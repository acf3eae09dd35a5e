"""The public names, which `modelviz` itself offers."""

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
