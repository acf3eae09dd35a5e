"""Plants one bug at a time in four models of seeded sizes. Real tensors judge that each is a bug.

In a model's source, `<code: wrong | right>` is a place where a bug can be planted.
"""

import random
import re
import runpy

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")

HEADER = """
import torch
import torch.nn.functional as F
from torch import nn

D, H, V, N = {width}, {heads}, {vocabulary}, {length}
"""
GPT = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm(D)
        self.norm2 = nn.LayerNorm(D)
        self.qkv = nn.Linear(D, 3 * D)
        self.out = nn.Linear(D, D)
        self.mlp = nn.Sequential(nn.Linear(D, 4 * D), nn.GELU(), nn.Linear(4 * D, D))
        <wrong-device: self.mask = (| self.register_buffer("mask", >torch.ones(300, 300).tril())

    def forward(self, x):
        b, n, _ = x.shape
        parts = self.qkv(self.norm1(x)).split(D, 2)
        q, k, v = (t.reshape(<scrambled-axes: b, H, n, D // H) | b, n, H, D // H).transpose(1, 2)> for t in parts)
        scores = q @ k.transpose(-2, -1) / (D // H) ** 0.5
        <unused: | scores = >scores.masked_fill(self.mask[:n, :n] <leaks-future: .tril(-1) != | == > 0, -1e9)
        weights = scores.softmax(<mixes-samples: 0 | -1>)
        weights = F.dropout(weights, 0.3<eval-dropout: | , self.training>)
        x = x + self.out((weights @ v)<scrambled-axes: | .transpose(1, 2)>.reshape(b, n, D))
        x <in-place: += | = x + > self.mlp(self.norm2(x))
        return x

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(V, D)
        self.places = nn.Embedding(300, D)
        self.blocks = <unregistered: list | nn.ModuleList>(<repeated-module: [Block()] * 2 | [Block(), Block()]>)
        self.head = nn.Linear(D, V)

    def forward(self, x, y):
        places = torch.arange(x.size(1), device=x.device)
        x = self.words(x) + self.places(places)
        for block in self.blocks:
            x = block(x)
        logits = self.head(x)<loss-input: .softmax(-1) | >
        return logits, F.cross_entropy(logits.view(-1, V), y.view(-1))
"""
VIT = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, D, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, D))
        self.places = <unregistered: | nn.Parameter>(torch.randn(1, N * N + 1, D, requires_grad=True))
        layer = nn.TransformerEncoderLayer(D, H, 2 * D<mixes-samples: | , batch_first=True>)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.pool = nn.Linear(D, 1, bias=False)
        self.head = nn.Linear(D, V)
        <unused: self.spare = nn.Linear(D, D) | pass>

    def forward(self, x, y):
        x = self.patches(x).<scrambled-axes: view(len(x), -1, D) | flatten(2).transpose(1, 2)>
        x = self.encoder(torch.cat([self.token.expand(len(x), -1, -1), x], 1) + self.places)
        weights = self.pool(x).softmax(<no-gradient: -1 | 1>)
        x = F.normalize(x[:, 0] + (weights * x).sum(1), dim=<mixes-samples: 0 | 1>)
        logits = self.head(<no-gradient: torch.tensor(x) | x>)
        return logits, F.nll_loss(logits<loss-input: | .log_softmax(1)>, y)
"""
UNET = """
def twice(inner, outer):
    return nn.Sequential(nn.Conv2d(inner, outer, 3, padding=1), nn.BatchNorm2d(outer), nn.ReLU(inplace=True))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, D, 1)
        self.down = nn.Sequential(nn.LeakyReLU(inplace=<in-place: True | False>), nn.MaxPool2d(2), twice(D, D))
        self.middle = nn.Sequential(*<repeated-module: [twice(D, D)] * 2 | [twice(D, D), twice(D, D)]>)
        self.up = nn.ConvTranspose2d(D, D, 2, 2)
        self.join = twice(2 * D, D)
        self.drop = nn.Dropout2d()
        self.head = nn.Conv2d(D, 1, 1)
        self.side = nn.Conv2d(D, 1, 1)

    def forward(self, x, y):
        skip = self.stem(x)
        low = self.down(skip)
        out = self.middle(low)
        out <in-place: += | = out + > low
        out = self.join(torch.cat([self.up(out), skip], 1))
        out = <eval-dropout: nn.Dropout2d() | self.drop>(out)
        out = out<unregistered: + nn.Conv2d(D, D, 1).to(out.device)(out) | >
        side = self.side(out)<unused: ; side = 0 | >
        mask = (self.head(out) + side)<loss-input: .sigmoid() | >
        rows = out.amax((2, 3), keepdim=True).expand(-1, -1, 2, 2).contiguous().view(-1, <batch-changed: D | 4 * D>)
        return torch.cat([mask.flatten(1)], 1), F.binary_cross_entropy_with_logits(mask, y), rows
"""
TAGGER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(V, D)
        self.filters = <unregistered: list | nn.ModuleList>([nn.Conv1d(D, D, k, padding="same") for k in (1, 3)])
        self.lstm = nn.LSTM(D, D, bidirectional=True<mixes-samples: | , batch_first=True>)
        self.whole = nn.GRU(D, D, bidirectional=True, batch_first=True)
        self.head = nn.Linear(2 * D, V)

    def forward(self, x, y):
        x = self.words(x).<scrambled-axes: view(len(x), D, -1) | transpose(1, 2)>
        x = sum(each(x) for each in self.filters).transpose(1, 2)
        states, _ = self.lstm(x)
        first = torch.zeros(2, len(x), D<wrong-device: | , device=x.device>)
        last = self.whole(x, first + x.mean(1))[1]<scrambled-axes: | .transpose(0, 1)>.reshape(len(x), 2 * D)
        states = F.dropout(states + last[:, None], 0.4<eval-dropout: | , training=self.training>)
        scores = self.head(states).<loss-input: softmax | log_softmax>(-1)
        return scores, F.nll_loss(scores.flatten(0, 1), y.flatten())
"""
SITE = re.compile(r"<([a-z-]+): (.*?)\| (.*?)>")
MODELS = {"GPT": GPT, "ViT": VIT, "U-Net": UNET, "tagger": TAGGER}


def planted(source, site):
    return SITE.sub(lambda each: each[2].strip() if site and each.span() == site.span() else each[3], source)


def batch_for(name, sizes, rng):
    b, n, vocabulary = rng.choice([3, 4, 5]), sizes["length"], sizes["vocabulary"]
    if name in ("GPT", "tagger"):
        return torch.randint(vocabulary, (b, n)), torch.randint(vocabulary, (b, n))
    images = torch.randn(b, 3, 4 * n, 4 * n)
    return images, torch.randint(vocabulary, (b,)) if name == "ViT" else torch.rand(b, 1, 4 * n, 4 * n)


def built(path):
    torch.manual_seed(0)
    return runpy.run_path(str(path))["Net"]().eval()


def differ(a, b):
    return a.shape != b.shape or not torch.allclose(a, b, atol=1e-5)


def raises(work):
    try:
        work()
    except RuntimeError:
        return True
    return False


def is_a_bug(code, net, sound, x, y):
    """What the warning claims, seen on real tensors."""
    first, *rest = net(x, y)
    if code in ("mixes-samples", "leaks-future"):
        other, at = x.clone(), (-1,) if code == "mixes-samples" else (slice(None), -1)
        other[at] = other[at] == 0
        kept = (0,) if code == "mixes-samples" else (slice(None), 0)
        return differ(net(other, y)[0][kept], first[kept]) and not differ(
            sound(other, y)[0][kept], sound(x, y)[0][kept]
        )
    if code == "batch-changed":
        return len(rest[-1]) != len(x)
    if code == "eval-dropout":
        return differ(net(x, y)[0], first)
    if code == "wrong-device":
        return raises(lambda: net.to("meta")(x.to("meta"), y.to("meta")))
    if code == "unregistered" and differ(net(x, y)[0], first):
        return True
    if code in ("unregistered", "repeated-module"):
        return len(list(net.parameters())) < len(list(sound.parameters()))
    if raises(rest[0].backward):
        return code == "in-place"
    has_idle_weights = any(weight.grad is None or not weight.grad.any() for weight in net.parameters())
    return (code in ("unused", "no-gradient") and has_idle_weights) or differ(rest[0], sound(x, y)[1])


def warnings_of(path, x, y, named):
    def template(tensor):
        shape = ["batch" if named else len(tensor), *tensor.shape[1:]]
        return f"{'f32' if tensor.is_floating_point() else 'i64'}[{', '.join(map(str, shape))}]"

    return [
        d
        for d in mv.check(f"{path}:Net", {"x": template(x), "y": template(y)}).diagnostics
        if d.severity != "note"
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_planted_bugs_are_found_at_their_lines(name, tmp_path):
    rng, missed = random.Random(name), []
    for number, site in enumerate([None, None, *SITE.finditer(MODELS[name])]):
        sizes = {
            "width": rng.choice([16, 24]),
            "heads": 2,
            "vocabulary": rng.randint(7, 40),
            "length": rng.choice([6, 7, 9]),
        }
        header = HEADER.format(**sizes)
        sound, faulty = tmp_path / f"sound{number}.py", tmp_path / f"faulty{number}.py"
        sound.write_text(header + planted(MODELS[name], None))
        faulty.write_text(header + planted(MODELS[name], site))
        x, y = batch_for(name, sizes, rng)
        found = warnings_of(faulty, x, y, named=number % 2)
        if site is None:
            assert found == []
            continue
        assert is_a_bug(site[1], built(faulty), built(sound), x, y), site[0]
        line = (header + MODELS[name][: site.start()]).count("\n") + 1
        lines = [
            at.line
            for d in found
            if d.code == site[1]
            for at in (d.location, *(r.location for r in d.related))
        ]
        missed += [] if line in lines else [f"{site[0]} got {[(d.code, d.line) for d in found]}"]
    assert missed == []
