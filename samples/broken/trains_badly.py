"""A text classifier that runs without an error, and has four bugs."""

import torch.nn.functional as F
from torch import nn


class Classifier(nn.Module):
    def __init__(self, vocabulary=20_000, width=128, classes=4):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width)
        self.hidden = [nn.Linear(width, width) for _ in range(2)]
        self.head = nn.Linear(width, classes)

    def forward(self, words, labels):
        states, _ = self.lstm(self.embed(words))
        x = states[:, -1]
        for layer in self.hidden:
            x = F.dropout(F.relu(layer(x)), 0.2)
        scores = F.softmax(self.head(x), dim=-1)
        return F.cross_entropy(scores, labels)
