"""A model is rewritten into forms that compute the same values. The verdict must not change."""

import random
import runpy

import pytest
from training.nets import findings, source_of

from support import need_module

torch = need_module("torch")

CONSTRUCTOR = "self.qkv = nn.Linear(8, 24); self.head = nn.Linear(8, 5)"
STEPS = [
    [
        "h = x * torch.rsqrt(x.square().mean({norm}, keepdim=True) + 0.01)",
        "h = x / ((x * x).sum({norm}).unsqueeze({norm}) / x.size({norm}) + 0.01).sqrt()",
        "h = x * (x.norm(dim={norm}, keepdim=True) ** 2 / x.shape[{norm}] + 0.01) ** -0.5",
    ],
    [
        "q, k, v = self.qkv(h).chunk(3, -1)",
        "q, k, v = self.qkv(h).unflatten(-1, (3, 8)).unbind(2)",
        "p = F.linear(h, self.qkv.weight) + self.qkv.bias; q, k, v = p[..., :8], p[..., 8:16], p[..., 16:]",
    ],
    [
        "s = q @ k.mT / 3",
        "s = torch.einsum('bid,bjd->bij', q / 3, k)",
        "s = torch.bmm(k, q.permute(0, 2, 1)).transpose(1, 2) * (1 / 3)",
    ],
    [
        "seen = torch.ones(6, 6, device=x.device).tril({ahead}).bool()",
        "i = torch.arange(6, device=x.device); seen = i[None] - i[:, None] <= {ahead}",
        "seen = ~torch.ones(6, 6, dtype=torch.bool, device=x.device).triu({ahead} + 1)",
    ],
    [
        "s = s.masked_fill(~seen, -1e9)",
        "s = torch.where(seen, s, -math.inf)",
        "s = s + (seen.float() - 1) * 1e4",
    ],
    ["w = s.softmax(-1)", "w = s.log_softmax(2).exp()", "e = s.exp(); w = e / e.sum(-1, keepdim=True)"],
    ["h = w @ v", "h = torch.einsum('bij,bjd->bid', w, v)", "h = (w[..., None] * v[:, None]).sum(2)"],
    [
        "z = self.head(h){squash}; return F.cross_entropy(z.flatten(0, 1), y.flatten())",
        "z = self.head(h){squash}; return F.cross_entropy(z.mT, y)",
        "z = self.head(h){squash}; return F.nll_loss(z.log_softmax(-1).reshape(-1, 5), y.view(-1))",
    ],
]
SOUND = {"norm": 2, "ahead": 0, "squash": ""}
FAULTS = [
    ({}, []),
    ({"norm": 0}, ["mixes-samples"]),
    ({"norm": 1}, ["leaks-future"]),
    ({"ahead": 1}, ["leaks-future"]),
    ({"squash": ".softmax(-1)"}, ["loss-input"]),
]


@pytest.mark.parametrize(("fault", "codes"), FAULTS, ids=[str(fault) for fault, _ in FAULTS])
def test_equal_forms_get_one_verdict(fault, codes, tmp_path):
    generator, losses = random.Random(str(fault)), []
    x, y = torch.linspace(-2, 3, 4 * 6 * 8).sin().view(4, 6, 8), torch.arange(24).view(4, 6) % 5
    for number in range(12):
        forward = "; ".join(map(generator.choice, STEPS)).format(**SOUND | fault)
        path, batch = tmp_path / f"net{number}.py", generator.choice(["4", "batch", "bsz", "N"])
        found = findings(
            source_of(CONSTRUCTOR, forward, "x, y"), {"x": "f32[B, 6, 8]", "y": "i64[B, 6]"}, path, batch
        )
        assert [d.code for d in found] == codes, (batch, forward)
        torch.manual_seed(0)
        losses.append(runpy.run_path(str(path))["Net"]()(x, y).item())
    assert losses == pytest.approx([losses[0]] * len(losses), rel=1e-4)
