"""One-line `forward`s, with PyTorch on the CPU as the judge of what runs and what it gives."""
# ruff: noqa: E501

import textwrap
import warnings

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")

SOURCE = """\
import math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint

class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        {setup}

    def forward(self, x):
{body}
"""

# Each takes x = f32[4, 6, 8]. `setup | body`, with `;` for a new line.
IDIOMS = """
return x * x.max().item()
return x / float(x.std()) + int(x.sum())
if x.sum() > 0:;    x = x + 1;return x
if torch.isnan(x).any():;    raise ValueError;return x
if not torch.isfinite(x).all():;    raise ValueError;return x
if x.abs().max() < 100:;    return x;raise ValueError
assert x.min() > -100 and not x.isinf().any();return x
assert torch.allclose(x, x + 0) and torch.equal(x, x);return x
while True:;    x = x / 2;    if x.norm() < 1:;        break;return x
while x.norm() > 1:;    x = x / 2;return x
return self.linear(x[x[..., 0] > 0]).sum(0)
return x.masked_select(x > 0).mean()
return x.nonzero().float().mean(0)
return x[torch.where(x > 0)].sum()
return x.unique().sum()
n = (x[..., 0] > -9).sum(1);return self.linear(torch.cat(x.flatten(0, 1).split(n.tolist()))).sum(0)
return torch.cat([F.pad(x, (torch.tensor(n), 0), "reflect") for n in (1, 2)], 2)
return x.long().unique(return_inverse=True)[1]
assert self.linear(x).requires_grad;return x
assert (x * self.linear.bias).requires_grad and not (x * 2).requires_grad;return x
self.norm = nn.InstanceNorm1d(6) | assert self.norm(x).relu().requires_grad is False;return x
assert not (self.linear(x).detach() + x).requires_grad and not self.linear(x).argmax(-1).float().requires_grad;return x
assert (x.detach().requires_grad_() * 2).requires_grad and (x + torch.ones(8, requires_grad=True)).requires_grad;return x
y = x.clone().requires_grad_();z = y * 2;y.requires_grad_(False);assert z.requires_grad and not y.requires_grad;return x
y = self.linear(x);assert not (x.type_as(y).requires_grad or x.expand_as(y).requires_grad or x.view_as(y).requires_grad);return x
y = x.clone().requires_grad_();with torch.no_grad():;    y += 1;assert y.requires_grad;return x
assert torch.autograd.Variable(x, requires_grad=True).requires_grad;return x
self.z = nn.Conv1d(6, 4, (3, 1)); self.z.weight = nn.Parameter(self.z.weight.data.squeeze(-1)) | return self.z(x)
y = x * 2;y.requires_grad = True;assert y.exp().requires_grad;return x
y = x.detach().clone();y.data = x[0];return y
n = (x[..., 0] > -9).sum(1);return self.linear(x.view(4, int(n[0]), -1)).sum(1)
return torch.where(x.long())[0].sum()
return torch.where(x > 0, 1.0, x).where(x < 0, x) + x.masked_fill(x > 0, x.min())
return torch.bincount(x.argmax(-1).flatten(), minlength=8).sum()
return x.repeat_interleave(torch.tensor([1, 2, 1, 2]), dim=0)
return x.repeat_interleave((x[:, 0, 0] > 0).long() + 1, dim=0).sum(0)
y = x.clone();y[y < 0] = 0;return y
y = x.clone();m = x[..., 0] > 0;y[m] = self.linear(x[m]);return y
y = torch.zeros(4, 6, 8);for t in range(6):;    y[:, t] = self.linear(x[:, t]);return y
y = torch.zeros(4, 6, 8);y[:, 0].copy_(x[:, 1]);y += x;return y
n = (x[..., 0] > -9).sum(1).max().item();return x * (torch.arange(n) < 3)[None, :, None]
n = (x[..., 0] > -9).sum(1).max();return x[:, :n].mean(1)
n = (x[..., 0] > -9).sum(1);return torch.stack([x[i, :k].mean(0) for i, k in enumerate(n.tolist())])
n = (x[..., 0] > -9).sum(1);return torch.stack([x[i, n[i] - 1] for i in range(len(x))])
return x[torch.arange(4), x[..., 0].argmax(1)]
return torch.tensor(x.tolist())
return torch.tensor([row.sum() for row in x])
return torch.from_numpy(np.tanh(x.detach().numpy())) + x
return x + torch.from_numpy(np.ones(8)).float()
return x * np.sqrt(2.0) / math.sqrt(x.size(-1))
return x + torch.Tensor([1.0] * 8) + torch.Tensor(4, 6, 8).zero_()
return x[:, torch.LongTensor([0, 2])]
return x.type(torch.DoubleTensor).type_as(x).to(x.device, non_blocking=True)
return x + x.new(8).zero_() + x.new_ones(8) + x.new_tensor([2.0]) + torch.randn_like(x)
return torch.autograd.Variable(x).data + torch.autograd.Variable(torch.zeros(8))
return x + torch.normal(0.0, 1.0, size=(8,)) + torch.normal(x, 1.0)
return x[torch.randperm(4)] if torch.rand(1) < 0.5 else x
print(x.shape, x, f"{x.mean():.2f}");return x
return torch.multinomial(x.softmax(-1).flatten(0, 1), 1)
return torch.distributions.Categorical(logits=x).sample()
d = torch.distributions.Normal(x, x.exp());return d.log_prob(d.rsample())
return torch.distributions.MultivariateNormal(x, torch.eye(8)).rsample()
return F.gumbel_softmax(x, hard=True)
return F.one_hot(x.argmax(-1)).sum(-1)
return torch.linalg.cholesky(x @ x.mT + 9 * torch.eye(6)).inverse()
return torch.linalg.svd(x).S
return torch.fft.irfft(torch.fft.rfft(x))
return torch.stft(x.flatten(1), 16, window=torch.hann_window(16), return_complex=True).abs()
return torch.einsum("bij,bkj->bik", x, x).triu(1)
return F.scaled_dot_product_attention(x, x, x, is_causal=True)
return F.interpolate(x, scale_factor=1.5, mode="linear")
return F.grid_sample(x[:, None], F.affine_grid(x[:, :2, :3], [4, 1, 5, 5]))
return torch.sparse.mm(torch.eye(4).to_sparse(), x[:, 0])
return torch.vmap(torch.dot)(x[0], x[1])
return torch.vmap(self.linear)(x)
return torch.vmap(lambda v: v.to(v.device) + torch.ones(8))(x)
return torch.func.vmap(torch.func.jacrev(self.linear))(x[0])
return torch.func.jvp(self.linear, (x,), (x,))[1] + self.linear(x)
return torch.func.hessian(lambda v: self.linear(v).tanh().sum())(x[0, 0])
return torch.func.grad(lambda v: (v * torch.arange(8, device=v.device)).sum())(x)
p = {k: torch.stack([w, w]) for k, w in self.linear.named_parameters()};return torch.vmap(lambda p: torch.func.functional_call(self.linear, p, x))(p)
return torch.sparse.mm(x[0].to_sparse().coalesce(), x[1].T)
y, pull = torch.func.vjp(self.linear, x);return pull(y)[0]
x = x[0].requires_grad_();return torch.autograd.grad(self.linear(x), x, torch.ones(3, 6, 8), is_grads_batched=True)[0]
x = x.requires_grad_();assert x.grad is None;self.linear(x).sum().backward();return x.grad.sign()
self.linear(x).sum().backward();return x @ self.linear.weight.grad
return checkpoint(self.linear, x, use_reentrant=False) + checkpoint(self.linear, x, use_reentrant=True)
return Reverse.apply(self.linear(x))
x = x.requires_grad_();y = self.linear(x).sum();return torch.autograd.grad(y, x, create_graph=True)[0]
y = self.linear(x);y.register_hook(print);y.retain_grad();return y
with torch.no_grad():;    self.linear.weight.clamp_(-1, 1);return self.linear(x)
with torch.inference_mode():;    return self.linear(x)
self.linear.weight.data = F.normalize(self.linear.weight.data);return self.linear(x)
with torch.autocast("cpu", dtype=torch.bfloat16):;    return self.linear(x) @ x.mT
try:;    return x.view(5, -1);except RuntimeError:;    return x.view(4, -1)
try:;    return self.linear(x.mT);except Exception:;    return self.linear(x)
return nn.Linear(8, 3)(x)
return nn.Softmax(dim=-1)(x).to(next(self.parameters()).device)
return x.clone().unsqueeze_(1).transpose_(0, 1)
return torch.add(x, x, out=torch.empty(4, 6, 8))
return F.relu(self.linear(x), inplace=True)
return torch.cat([torch.empty(0), x, torch.tensor([])])
return x.max(1).values + x.sort(1)[0][:, 0] + x.topk(2, 1).values.sum(1)
return nn.utils.rnn.pad_sequence([x[0], x[1, :3]], batch_first=True)
return F.ctc_loss(x.log_softmax(2), torch.ones(6, 2).long(), torch.full((6,), 4), torch.full((6,), 2))
self.z = nn.LazyLinear(3) | return self.z(x)
self.z = nn.Sequential(nn.LazyConv1d(3, 3), nn.LazyBatchNorm1d()) | return self.z(x)
self.z = nn.utils.spectral_norm(nn.Linear(8, 3)) | return self.z(x)
self.z = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 3)) | return self.z(x)
self.z = nn.utils.parametrizations.orthogonal(nn.Linear(8, 300)) | return self.z(x)
self.z = nn.utils.weight_norm(nn.Conv1d(6, 300, 3)) | return self.z(x)
self.z = nn.DataParallel(nn.Linear(8, 3)) | return self.z(x)
self.z = torch.jit.script(nn.Linear(8, 300)) | return self.z(x)
self.z = torch.compile(nn.Linear(8, 3), backend="eager") | return self.z(x)
self.z = nn.Linear(8, 300); self.z.weight.data = torch.ones(300, 8); self.z.bias.data.zero_() | return self.z(x)
self.z = nn.Linear(8, 300); self.z.weight.data.copy_(torch.from_numpy(np.ones((300, 8)))) | return self.z(x)
self.z = nn.Linear(8, 300); nn.init.trunc_normal_(self.z.weight); nn.init.orthogonal_(self.z.weight) | return self.z(x)
self.z = nn.Linear(8, 300).double() | return self.z(x.double())
self.w = nn.Parameter(torch.Tensor(8, 300)); nn.init.xavier_uniform_(self.w) | return x @ self.w
self.w = nn.ParameterList([nn.Parameter(torch.randn(8))]) | return x * self.w[0]
self.z = nn.Conv1d(6, 99, 3); self.y = nn.Linear(self.z(torch.zeros(1, 6, 8)).numel(), 2) | return self.y(self.z(x).flatten(1))
self.register_buffer("n", torch.tensor(2)) | self.n += 1;return x[:, : self.n]
self.register_buffer("m", torch.zeros(8)) | self.m = 0.9 * self.m + x.mean((0, 1)).detach();return x - self.m
self.z = nn.BatchNorm1d(6, momentum=None) | return self.z(x)
self.z = nn.EmbeddingBag(8, 300) | return self.z(x.argmax(-1))
self.z = nn.LSTM(8, 5, 2, bidirectional=True, proj_size=3) | self.z.flatten_parameters();return self.z(x)
self.z = nn.GRU(8, 5) | return self.z(x[0], torch.zeros(1, 5))
self.z = nn.LSTMCell(8, 5) | return self.z(x[:, 0])
self.z = nn.GRU(8, 5) | return pad_packed_sequence(self.z(pack_padded_sequence(x, [5, 4, 2, 1], True))[0], True)
self.z = nn.GRU(8, 5) | return self.z(pack_padded_sequence(x, (x[..., 0] > -9).sum(1), True, False))[1]
self.z = nn.MultiheadAttention(8, 2, batch_first=True) | return self.z(x, x, x, key_padding_mask=x[..., 0] > 9)
self.z = nn.Transformer(8, 2, 1, 1, 16, batch_first=True) | return self.z(x, x, tgt_mask=self.z.generate_square_subsequent_mask(6))
self.z = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 2).eval() | return self.z(x, src_key_padding_mask=x[..., 0] > 9)
self.z = nn.MaxPool1d(2, return_indices=True) | return F.max_unpool1d(*self.z(x), 2)
self.linear.register_forward_hook(lambda m, i, o: o[:, 0]) | return self.linear(x)
"""

# `code | setup | body`. The fault is on the body's last line.
FAULTS = """
size-mismatch | self.z = nn.Conv1d(8, 3, 1) | return self.z(x)
size-mismatch | self.z = nn.Conv2d(1, 3, 1) | return self.z(x)
size-mismatch | self.z = nn.ConvTranspose1d(5, 3, 2) | return self.z(x)
size-mismatch | self.z = nn.GroupNorm(2, 4) | return self.z(x)
size-mismatch | self.z = nn.LayerNorm(6) | return self.z(x)
size-mismatch | self.z = nn.BatchNorm1d(8) | return self.z(x[:1, 0])
size-mismatch | self.z = nn.MultiheadAttention(6, 2) | return self.z(x, x, x)[0]
size-mismatch | self.z = nn.MultiheadAttention(8, 2) | return self.z(x, x, x, key_padding_mask=x[..., 0] > 0)[0]
size-mismatch | self.z = nn.TransformerEncoderLayer(6, 2) | return self.z(x)
size-mismatch | self.z = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2), 2) | return self.z(x, torch.zeros(6, 6))
size-mismatch | self.z = nn.LSTMCell(7, 5) | h, c = self.z(x[:, 0])
size-mismatch | self.z = nn.LSTM(8, 5) | return self.z(x, (torch.zeros(1, 4, 5),) * 2)
input-count | self.z = nn.LSTM(8, 5) | return self.z(x, torch.zeros(1, 6, 5))
trace | self.z = nn.Sequential(nn.LSTM(8, 8), nn.Linear(8, 2)) | return self.z(x)
rank | self.z = nn.Conv2d(6, 3, 1) | return self.z(x[0])
rank | self.z = nn.BatchNorm2d(6) | return self.z(x)
rank | self.z = nn.GRU(8, 5) | return self.z(x[None])
dtype-mismatch | self.z = nn.Conv1d(6, 3, 1) | return self.z(x.byte())
dtype-mismatch | self.z = nn.LSTM(8, 5) | return self.z(x.double())
dtype-mismatch | self.z = nn.MultiheadAttention(8, 2) | return self.z(x, x.double(), x)[0]
index-range | self.z = nn.Embedding(5, 8) | return x + self.z(torch.arange(x.size(1)))
index-range | return x[:, torch.arange(9)]
index-range | return x[:, 6]
size-mismatch | return torch.cat([x, x[:, :3]], 2)
size-mismatch | return torch.stack([x, x[:, :3]])
size-mismatch | return x @ x
size-mismatch | return F.cross_entropy(x.flatten(0, 1), x[:, 0, 0].long())
size-mismatch | return F.cross_entropy(x, x[..., 0].long())
rank | return F.binary_cross_entropy_with_logits(x[:, 0, :1], x[:, 0, 0])
size-mismatch | return F.scaled_dot_product_attention(x, x[..., :4], x)
rank | return F.nll_loss(x[:, 0], x[:, 0, :1].long())
rank | return torch.cat([x, x[0]])
rank | return torch.mm(x, x)
rank | return x.permute(1, 0)
rank | return x[0, 0, 0, 0]
rank | return x.index_select(0, x[0].long() * 0)
rank | return F.interpolate(x, (4, 4))
trace | b, c, h, w = x.shape
axis | return x.softmax(3)
axis | return F.log_softmax(x.sum((1, 2)), dim=1)
axis | return x.sort(3).values
axis | return x.max(3)[0]
axis | return x.size(3)
axis | return x.transpose(1, 3)
broadcast | return x + x[..., 0]
broadcast | return x.masked_fill(x[..., 0] > 0, 0)
broadcast | return F.mse_loss(x, x.mT)
broadcast | return x.expand(4, 7, 8)
broadcast | y = x[:, :1].clone();y += x
broadcast | y = x.clone();y[:, 0] = x[..., 0]
broadcast | return torch.einsum("bij,bjk->bik", x, x)
reshape | return x.reshape(4, 7, -1)
window | return F.avg_pool1d(x, 9)
dtype | return x.long().mean()
dtype | return x.long().softmax(1)
dtype | return x.masked_fill(x, 0)
dtype | return torch.where(x, x, x)
dtype | return ~x
dtype | return F.scaled_dot_product_attention(x, x, x, x[..., :6].long())
dtype-mismatch | return x @ x.mT.double()
dtype | return F.binary_cross_entropy(x.sigmoid(), x.long())
dtype | return F.binary_cross_entropy_with_logits(x, x.long())
dtype-mismatch | y = x.long();y += x
index-dtype | return x[x[:, 0, 0]]
index-dtype | return x.gather(1, x)
index-dtype | return F.one_hot(x, 3)
index-dtype | return F.cross_entropy(x[:, 0], x[:, 0, 0].int())
index-range | return x.topk(9)[0]
trace | return x if x > 0 else -x
trace | return x.item()
trace | assert x.shape[1] == 7
trace | return self.liner(x)
trace | return (x, x).cuda()
trace | return torch.cat(x, x)
trace | try:;    pass;finally:;    raise ValueError
"""


def written(tmp_path, case):
    """The file of a case, and its class as Python makes it."""
    setup, _, body = case.rpartition(" | ")
    source = SOURCE.format(setup=setup, body=textwrap.indent(body.replace(";", "\n"), " " * 8))
    path = tmp_path / "net.py"
    path.write_text(source)
    names = {"__name__": "net"}
    exec(source, names)
    return path, names["Net"]


def run(net, shape=(4, 6, 8)):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        module = net()
        return module, module(torch.randn(shape))


def flat(result):
    return [x for item in result for x in flat(item)] if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("case", IDIOMS.strip().splitlines())
def test_an_idiom_gives_what_pytorch_gives(tmp_path, case):
    path, net = written(tmp_path, case)
    module, result = run(net)
    report = mv.check(f"{path}:Net", {"x": "f32[4, 6, 8]"})
    careless = ("no-gradient", "unused", "wrong-device", "unregistered", "eval-dropout")  # as most idioms are
    assert [d.message for d in report.diagnostics if d.severity != "note" and d.code not in careless] == []
    want = mv.check(mv.Model([mv.Input(f"y{i}", y.detach()) for i, y in enumerate(flat(result))]))
    assert list(map(str, report.outputs.values())) == list(map(str, want.outputs.values()))
    assert report.parameters == sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize("case", IDIOMS.strip().splitlines())
def test_an_idiom_has_no_error_where_the_cpu_cannot_vouch_for_it(tmp_path, case, monkeypatch):
    monkeypatch.setattr("modelviz.graphlib.frontends.torch.trace.evaluate._CHEAP", 0)
    report = mv.check(f"{written(tmp_path, case)[0]}:Net", {"x": "f32[4, 6, 8]"})
    assert report.ok, report


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ("assert x.is_cuda", "without a GPU"),
        ("assert (x * 2).requires_grad", "requires_grad of an input"),
        ("assert (torch.autograd.Variable(x.detach(), requires_grad=True) * 2).requires_grad", "requires_grad of an input"),
        ("g = [];y = self.linear(x);y.register_hook(g.append);y.sum().backward();return g[0]", "backward, which is not run"),
        ("torch.distributed.all_reduce(x);return x", "distributed job"),
        ("return x / torch.distributed.get_world_size()", "distributed job"),
        ("return x.to_sparse().values()", "sparse"),
        ("assert x.to_sparse().is_sparse", "sparse"),
        ("from torch.autograd import forward_ad as f;with f.dual_level():;    return f.unpack_dual(f.make_dual(x, x) * 2)[1].T", "tangent"),
        ("return torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)", "quantized"),
    ],
)  # fmt: skip
def test_what_a_trace_cannot_run_is_unchecked(tmp_path, case, why):
    report = mv.check(f"{written(tmp_path, case)[0]}:Net", {"x": "f32[4, 6, 8]"})
    assert all(d.severity != "error" for d in report.diagnostics) and why in str(report)


def test_what_a_frozen_layer_gives_wants_no_gradient(tmp_path):
    case = "self.linear.requires_grad_(False) | assert not self.linear(x).requires_grad;return x"
    assert mv.check(f"{written(tmp_path, case)[0]}:Net", {"x": "f32[4, 6, 8]"}).ok


def test_asking_for_requires_grad_in_a_loop_looks_at_each_call_once(tmp_path, monkeypatch):
    from modelviz.graphlib.frontends.torch.trace.wanted_gradients import WantedGradients

    seen, real = [], WantedGradients._of_call
    monkeypatch.setattr(WantedGradients, "_of_call", lambda self, call: seen.append(call) or real(self, call))
    path, _ = written(
        tmp_path, "for _ in range(50):;    x = x.tanh();    x.requires_grad;return self.linear(x)"
    )
    assert mv.check(f"{path}:Net", {"x": "f32[4, 6, 8]"}, witness=False).ok
    assert len(seen) == len(set(seen)) >= 50


def test_a_failed_topk_still_gives_values_and_indices(tmp_path):
    path, _ = written(tmp_path, "values, indices = x.topk(9);return values, self.linear(x)")
    report = mv.check(f"{path}:Net", {"x": "f32[4, 6, 8]"})
    assert ([d.code for d in report.diagnostics], report.unchecked) == (["index-range"], [])
    assert report.outputs["linear"] == "f32[4, 6, 8]"


@pytest.mark.parametrize("batch", [4, 400_000], ids=["small", "too large for the CPU"])
@pytest.mark.parametrize("case", FAULTS.strip().splitlines())
def test_a_fault_is_found_once_on_its_line(tmp_path, case, batch):
    code, _, case = case.partition(" | ")
    path, net = written(tmp_path, case)
    with pytest.raises((RuntimeError, ValueError, IndexError, TypeError, AssertionError, AttributeError)):
        run(net)
    report = mv.check(f"{path}:Net", {"x": f"f32[{batch}, 6, 8]"})
    errors = [(d.code, d.line) for d in report.diagnostics if d.severity == "error"]
    assert errors == [(code, len(path.read_text().splitlines()))], report
