"""How the engine treats a model that comes from PyTorch."""

from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.shapes.policies import POLICIES

DIALECT = Dialect(
    POLICIES["torch"],
    is_native=False,
    stop_gradient=".detach()",
    axis="dim={}",
    transpose=".permute({})",
    batch_first="batch_first=True",
)
