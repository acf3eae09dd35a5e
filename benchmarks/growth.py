"""Inputs at a usual size and at ten times that, for the features whose cost must grow no faster than their input."""

from collections.abc import Iterator

_CLASS = """
class Net{n}(nn.Module):
    def __init__(self, width, classes=10):
        super().__init__()
        self.body = nn.Sequential({layers})
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head({result})

if __name__ == "__main__":
    Net{n}({width})
"""
_KINDS = [
    ("nn.Linear(20, width), nn.ReLU(), nn.Dropout(0.1)", "self.body(x)"),
    ("nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU()", "self.body(x).mean((2, 3))"),
    ("nn.Embedding(99, 16), nn.GRU(16, width, batch_first=True)", "self.body(x)[0][:, -1]"),
]
_SCRIPT = """\
import torch
from peers.gpt import GPT

model = GPT(depth={depth}, width=48, vocab=100)
optimiser = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(torch.randint(100, ({rows}, 17)), batch_size=8, shuffle=True)
for epoch in range(10):
    for tokens in loader:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimiser.step()
"""


def project(classes: int) -> Iterator[tuple[str, str]]:
    for n in range(classes):
        layers, result = _KINDS[n % len(_KINDS)]
        text = _CLASS.format(n=n, layers=layers, result=result, width=16 + n)
        yield f"project-{classes}/net{n}.py", f"from torch import nn\n{text}"


def script(depth: int) -> tuple[str, str]:
    """The data grows with the model."""
    return f"train-{depth}.py", _SCRIPT.format(depth=depth, rows=1000 * depth)


def stages(count: int) -> tuple[str, str]:
    """Each stage repeats a kind of block of its own."""
    lines = ["inputs:", "  x: f32[batch, 32, 32, 8]", "blocks:"]
    for n in range(count):
        branch = [
            f"{{op: conv, filters: {9 + n}, kernel_size: 3, padding: same}}",
            *["relu", "batch_norm"][: 1 + n % 2],
        ]
        layers = [*branch, "{op: conv, filters: 8, kernel_size: 1, name: y}", "{op: add, inputs: [x, y]}"]
        lines.append(f"  kind{n}: {{inputs: [x], layers: [{', '.join(layers)}]}}")
    lines += ["layers:", *(f"  - {{op: kind{n}, repeat: 3}}" for n in range(count))]
    return f"stages-{count}.yaml", "\n".join(lines) + "\n"


def files() -> Iterator[tuple[str, str]]:
    for times in 1, 10:
        yield from (*project(30 * times), script(4 * times), stages(20 * times))
