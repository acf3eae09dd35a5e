"""The frameworks whose rules a model can follow."""

from modelviz.graphlib.policies.keras import KERAS
from modelviz.graphlib.policies.nx import NX
from modelviz.graphlib.policies.torch import TORCH

POLICIES = {policy.name: policy for policy in (NX, TORCH, KERAS)}
