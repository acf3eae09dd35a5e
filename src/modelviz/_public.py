"""The public names, which `modelviz` itself offers."""

from modelviz._api import Diagram, Model, Report, Template, check, draw, load, summary
from modelviz.graphlib import ops as _ops
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.native.builder import Input, Sequential, block
from modelviz.graphlib.ir.calls import Value
from modelviz.graphlib.ops import *  # noqa: F403 (one class for each op)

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
    "summary",
]
__all__ += _ops.__all__
