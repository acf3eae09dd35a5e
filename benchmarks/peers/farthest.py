"""Farthest point sampling: a Python loop with a masked update."""

import torch
from torch import Tensor, nn


class Sampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(3, 4)

    def forward(self, x: Tensor) -> Tensor:
        rows = torch.arange(x.shape[0], device=x.device)
        nearest, pick, chosen = x.new_full(x.shape[:2], 1e9), torch.zeros_like(rows), []
        for _ in range(256):
            chosen.append(x[rows, pick])
            gap = (x - chosen[-1][:, None]).square().sum(-1)
            closer = gap < nearest
            nearest[closer] = gap[closer]
            pick = nearest.argmax(-1)
        return self.out(torch.stack(chosen, 1))
