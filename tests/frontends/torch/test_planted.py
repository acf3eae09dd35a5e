"""Plants faults in six architectures. PyTorch on the CPU says which of them break the model."""

import random

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional


class Planter:
    """Hands out an architecture's sizes, and changes the one at position `at`."""

    def __init__(self, at=None, change=None):
        self.at, self.change, self.count = at, change, 0

    def __call__(self, size):
        self.count += 1
        return max(self.change(size), 1) if self.count - 1 == self.at else size


def cnn(n):
    return nn.Sequential(
        *(nn.Conv2d(n(3), n(8), n(3), n(1), n(1)), nn.BatchNorm2d(n(8)), nn.ReLU(), nn.MaxPool2d(n(2))),
        *(nn.Conv2d(n(8), n(16), n(5)), nn.GroupNorm(4, n(16)), nn.ReLU(), nn.AvgPool2d(n(2)), nn.Flatten()),
        *(nn.Linear(n(64), n(32)), nn.BatchNorm1d(n(32)), nn.Linear(n(32), 10)),
    )


class Residual(nn.Module):
    def __init__(self, n, given, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(n(given), n(width), n(3), n(stride), n(1)), nn.BatchNorm2d(n(width)), nn.ReLU()),
            *(nn.Conv2d(n(width), n(width), n(3), padding=n(1)), nn.BatchNorm2d(n(width))),
        )
        self.skip = nn.Identity() if given == width else nn.Conv2d(n(given), n(width), 1, n(stride))

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def resnet(n):
    blocks = Residual(n, 8, 8, 1), Residual(n, 8, 16, 2), Residual(n, 16, 16, 1)
    return nn.Sequential(
        nn.Conv2d(n(3), n(8), 3), *blocks, nn.AdaptiveAvgPool2d(n(1)), nn.Flatten(), nn.Linear(n(16), 5)
    )


class UNet(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.down = nn.ModuleList(
            nn.Conv2d(n(a), n(b), n(3), padding=n(1)) for a, b in ((3, 4), (4, 8), (8, 16))
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(n(a), n(a // 2), n(2), n(2)) for a in (16, 8))
        self.mix = nn.ModuleList(nn.Conv2d(n(a), n(a // 2), n(3), padding=n(1)) for a in (16, 8))
        self.head = nn.Conv2d(n(4), 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, mix in zip(self.up, self.mix):
            x = mix(torch.cat([up(x), skips.pop()], 1)).relu()
        return self.head(x)


class Decoder(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.heads, self.part = n(4), n(24)
        self.first, self.qkv, self.out = nn.LayerNorm(n(24)), nn.Linear(n(24), n(72)), nn.Linear(n(24), n(24))
        self.mlp = nn.Sequential(
            nn.LayerNorm(n(24)), nn.Linear(n(24), n(48)), nn.GELU(), nn.Linear(n(48), n(24))
        )

    def forward(self, x):
        batch, length, width = x.shape
        parts = self.qkv(self.first(x)).split(self.part, -1)
        q, k, v = (
            part.view(batch, length, self.heads, width // self.heads).transpose(1, 2) for part in parts
        )
        mixed = (q @ k.transpose(-2, -1)).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(x)


def gpt(n):
    return nn.Sequential(
        nn.Embedding(50, n(24)), Decoder(n), Decoder(n), nn.LayerNorm(n(24)), nn.Linear(n(24), 50)
    )


class Tagger(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.table, self.conv = nn.Embedding(50, n(12)), nn.Conv1d(n(12), n(12), n(3), padding=n(1))
        self.lstm = nn.LSTM(n(24), n(10), batch_first=True, bidirectional=True)
        self.attention = nn.MultiheadAttention(n(20), 2, batch_first=True)
        self.gru, self.head = nn.GRU(n(20), n(14), batch_first=True), nn.Linear(n(34), 3)

    def forward(self, ids):
        x = self.table(ids)
        steps, _ = self.lstm(torch.cat([x, self.conv(x.mT).mT], -1))
        steps = steps + self.attention(steps, steps, steps)[0]
        return self.head(torch.cat([self.gru(steps)[1][-1], steps.mean(1)], 1))


class ViT(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.patches = nn.Conv2d(n(3), n(20), n(4), n(4))
        self.token, self.places = (
            nn.Parameter(torch.zeros(1, 1, n(20))),
            nn.Parameter(torch.zeros(n(17), n(20))),
        )
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(n(20), 2, 32, batch_first=True) for _ in "ab")
        )
        self.head = nn.Linear(n(20), 7)

    def forward(self, x):
        x = self.patches(x).flatten(2).mT
        x = torch.cat([self.token.expand(len(x), -1, -1), x], 1) + self.places
        return self.head(self.layers(x)[:, 0])


IMAGE, IDS = torch.zeros(2, 3, 16, 16), torch.zeros(2, 9, dtype=torch.long)
ARCHITECTURES = [(cnn, IMAGE), (resnet, IMAGE), (UNet, IMAGE), (gpt, IDS), (Tagger, IDS), (ViT, IMAGE)]
CHANGES = [lambda n: n + 1, lambda n: n - 1, lambda n: 2 * n, lambda n: n // 2, lambda n: n + 4]


def planted(seed):
    """Modules with one size changed, or one layer in f64, each with its input and whether it runs."""
    rng = random.Random(seed)
    while True:
        make, x = rng.choice(ARCHITECTURES)
        module = make(counter := Planter())
        if rng.random() < 0.1:
            rng.choice([each for each in module.modules() if list(each.parameters(recurse=False))]).double()
        else:
            try:
                module = make(Planter(rng.randrange(counter.count), rng.choice(CHANGES)))
            except (AssertionError, ValueError):
                continue
        try:
            module(x)
        except (RuntimeError, ValueError, AssertionError):
            yield module, x, False
        else:
            yield module, x, True


def errors_in(module, x):
    report = mv.check(module, {"ids" if isinstance(module, Tagger) else "x": x})
    return [f"{d.node}: {d.message}" for d in report.diagnostics if d.severity == "error"]


@pytest.mark.parametrize("seed", [1, 77])
def test_each_planted_fault_gives_one_error(seed):
    found, false = [], []
    for module, x, runs in planted(seed):
        if runs:
            false += errors_in(module, x)
        else:
            found.append(errors_in(module, x))
        if len(found) == 200:
            break
    knock_ons = [errors for errors in found if len(errors) > 1]
    print(
        f"found {sum(map(bool, found))} of 200, {len(knock_ons)} with a knock-on error", *knock_ons, sep="\n"
    )
    assert not false
    assert (sum(map(bool, found)), knock_ons) == (200, [])


def test_faults_that_have_nothing_to_do_with_each_other_are_all_found():
    module = resnet(Planter())
    module[0] = nn.Conv2d(1, 8, 3)
    module[2].body[1] = nn.BatchNorm2d(5)
    module[3].body[3].padding = (0, 0)
    module[6] = nn.Linear(99, 5)
    assert [error.partition(":")[0] for error in errors_in(module, IMAGE)] == ["0", "2.body.1", "3.add", "6"]
