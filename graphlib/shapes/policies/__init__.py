"""The frameworks whose rules a model can follow."""

from modelviz.graphlib.shapes.policies.keras import KERAS
from modelviz.graphlib.shapes.policies.nx import NX
from modelviz.graphlib.shapes.policies.torch import TORCH

POLICIES = {policy.name: policy for policy in (NX, TORCH, KERAS)}
