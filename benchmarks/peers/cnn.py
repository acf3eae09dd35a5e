"""samples/cnn.yaml in PyTorch. The benchmark makes its faulty and annotated copies from this text."""

import torch
from torch import Tensor, nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 32, 3)
        self.second = nn.Conv2d(32, 64, 3)
        self.pool = nn.MaxPool2d(2)
        self.dropout = nn.Dropout(0.5)
        self.logits = nn.Linear(1600, 10)

    def forward(self, image: Tensor) -> Tensor:
        x = self.pool(torch.relu(self.first(image)))
        x = self.pool(torch.relu(self.second(x)))
        return self.logits(self.dropout(x.flatten(1)))
