"""Modules that run and train badly, and correct ones that look like them.

A row is a constructor, a `forward` and inputs. In a faulty one, `#!` marks the line that the warning must show, and
`{wrong|right}` gives the faulty and the corrected code.
"""
# ruff: noqa: E501

import pytest
from training.nets import marked_line, sides_of, source_of

import modelviz as mv
from support import need_module

torch = need_module("torch")

VECTORS, WORDS, TOKENS, IMAGES = "f32[B, 8]", "i64[B, 9]", "f32[B, 6, 8]", "f32[B, 3, 16, 16]"
LINEAR, CONV = "self.a = nn.Linear(8, 8)", "self.a = nn.Conv2d(3, 8, 3, padding=1)"
HEAD = "; self.head = nn.Linear(8, 3)"
SCORES = "n = x.size(1); s = self.a(x) @ x.mT"
TRIL = "torch.ones(n, n, device=x.device).tril()"
ENCODER = "layer = nn.TransformerEncoderLayer(8, 2, 16{|, batch_first=True}) #!; self.a = nn.TransformerEncoder(layer, 2)"

FAULTY = {
    "mixes-samples": [
        (LINEAR, "return F.log_softmax(self.a(x), dim={0|1}) #!", VECTORS),
        (CONV, "return self.a(x).softmax({0|1}) #!", IMAGES),
        (LINEAR, "return F.nll_loss(self.a(x).log_softmax({0|1}), y) #!", VECTORS, "i64[B]"),
        (LINEAR, "return F.softmax(self.a(x){|, dim=-1}) #!", "f32[batch, 6, 8]"),
        ("self.a = nn.MultiheadAttention(8, 2{|, batch_first=True}) #!", "return self.a(x, x, x)[0].mean(1)", TOKENS),
        (ENCODER + HEAD, "return self.head(self.a(x)[:, 0])", TOKENS),
        (ENCODER, "return self.a(x)", "f32[batch, n, 8]"),
        ("self.a = nn.GRU(8, 8{|, batch_first=True}) #!", "return self.a(x)[1][-1]", "f32[batch, n, 8]"),
        ("self.a = nn.GRU(8, 8, batch_first={True|False}) #!", "return self.a(x)[0]", "f32[n, batch, 8]"),
        (CONV + "; self.b = nn.LSTM(8, 8{|, batch_first=True}) #!", "return self.b(self.a(x).mean(2).mT)[0]", IMAGES),
        (
            "self.register_buffer('pe', torch.randn(5000, 1, 8))",
            "return x + {self.pe[: x.size(0)]|self.pe[: x.size(1), 0]} #!",
            "f32[batch, 6, 8]",
        ),
    ],
    "scrambled-axes": [
        (LINEAR, "b, n, _ = x.shape; q = self.a(x).view({b, 2, n, 4)|b, n, 2, 4).transpose(1, 2)} #!; return q @ q.mT", TOKENS),
        (LINEAR, "b, n, _ = x.shape; q = self.a(x).view({b, 2, n, 4)|b, n, 2, 4).transpose(1, 2)} #!; return q @ q.mT", "f32[B, 2, 8]"),
        (LINEAR, "b, h, n, d = x.shape; return self.a(x{|.transpose(1, 2)}.reshape(b, n, h * d)) #!", "f32[B, 2, 6, 4]"),
        (LINEAR, "return self.a(x{|.transpose(1, 2)}.reshape(len(x), -1, 8)) #!", "f32[B, 2, 16, 4]"),
        ("self.a = nn.Conv1d(8, 4, 3)", "return self.a(x.{view(len(x), 8, -1)|transpose(1, 2)}) #!", "f32[B, 16, 8]"),
        ("self.a = nn.Conv1d(8, 4, 3)", "b, n, c = x.shape; return self.a(x.{view(b, c, n)|mT}) #!", "f32[B, n, 8]"),
        ("self.a = nn.LSTM(8, 4)", "return self.a(x.{view(6, -1, 8)|transpose(0, 1)})[0][-1] #!", TOKENS),
        (CONV, "return self.a(x.{view(-1, 3, 16, 16)|permute(0, 3, 1, 2)}) #!", "f32[B, 16, 16, 3]"),
        (CONV, "return F.cross_entropy(self.a(x){|.permute(0, 2, 3, 1)}.reshape(-1, 8), y.view(-1)) #!", IMAGES, "i64[B, 16, 16]"),
        (LINEAR, "b, n, _ = x.shape; return self.a(x.flatten(0, 1)).view({n, b, -1).transpose(0, 1)|b, n, -1)} #!", TOKENS),
        ("self.a = nn.Linear(48, 8)", "return self.a({x.view(len(x), 16, 48)|F.unfold(x, 4, stride=4).mT}) #!", IMAGES),
    ],
    "batch-changed": [
        (CONV, "return F.max_pool2d(self.a(x), 2).view(-1, {8 * 4 * 4|8 * 8 * 8}) #!", IMAGES),
        (CONV, "return F.avg_pool2d(self.a(x), 4)[..., :3].reshape(-1, {128|96}) #!", "f32[4, 3, 16, 16]"),
        ("self.a = nn.GRU(8, 8, batch_first=True)", "return self.a(x)[0][{|:, }-1] #!", TOKENS),
    ],
    "no-gradient": [
        ("self.a = nn.Sequential(nn.Linear(8, 1), nn.{Softmax(1)|Sigmoid()}) #!", "return self.a(x)", VECTORS),
        ("self.a = nn.Linear(8, {1|2})", "return F.cross_entropy(self.a(x), y) #!", VECTORS, "i64[B]"),
        (LINEAR, "return torch.{tensor|stack}([self.a(x).sum(), x.sum()]) #!", VECTORS),
    ],
    "loss-input": [
        ("self.a = nn.Sequential(nn.Linear(8, 4), {nn.Softmax(1)|}) #!; self.b = nn.CrossEntropyLoss()", "return self.b(self.a(x), y)", VECTORS, "i64[B]"),
        (LINEAR, "p = self.a(x).{softmax|log_softmax}(1) #!; return F.nll_loss(p, y)", VECTORS, "i64[B]"),
        (LINEAR, "p = (self.a(x) / 2).{softmax|log_softmax}(1) #!; return F.kl_div(p, y.softmax(1))", VECTORS, VECTORS),
        (LINEAR, "t = y.{log_softmax|softmax}(1) #!; return F.kl_div(self.a(x).log_softmax(1), t)", VECTORS, VECTORS),
        (LINEAR, "p = self.a(x){.softmax(1)|} #!; return F.nll_loss(p.log_softmax(1), y)", VECTORS, "i64[B]"),
        (LINEAR, "return F.binary_cross_entropy(self.a(x){|.sigmoid()}, y) #!", VECTORS, VECTORS),
    ],
    "leaks-future": [
        (LINEAR, f"{SCORES}; s = s.masked_fill({TRIL} == {{1|0}}, -1e9) #!; return s.softmax(-1) @ x", TOKENS),
        (LINEAR, f"{SCORES}; s = s.masked_fill({TRIL} == 0, {{1e-9|-1e9}}) #!; return s.softmax(-1) @ x", TOKENS),
        (LINEAR, f"{SCORES}; s = s + ({{|1 - }}{TRIL}) * -1e4 #!; return s.softmax(-1) @ x", "f32[B, n, 8]"),
        (LINEAR, f"{SCORES}; i = torch.arange(n, device=x.device); s = s.where(i[:, None] {{<=|>=}} i, -torch.inf) #!; return s.softmax(-1)", TOKENS),
        (LINEAR, f"n = x.size(1); return F.scaled_dot_product_attention(self.a(x), x, x, {TRIL}{{|.bool()}}) #!", TOKENS),
        ("self.a = nn.MultiheadAttention(8, 2, batch_first=True)", f"n = x.size(1); m = {{|~}}{TRIL}.bool() #!; return self.a(x, x, x, attn_mask=m)[0]", TOKENS),
        ("self.a = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)", f"n = x.size(1); m = {{|~}}{TRIL}.bool() #!; return self.a(x, m)", TOKENS),
        (
            LINEAR + "; self.register_buffer('m', torch.{triu|tril}(torch.ones(1024, 1024)).view(1, 1024, 1024)) #!",
            f"{SCORES}; return s.masked_fill(self.m[:, :n, :n] == 0, float('-inf')).softmax(-1)",
            "f32[B, n, 8]",
        ),
    ],
    "unused": [
        (LINEAR + "; self.b = nn.Linear(8, 8)", "h = self.a(x) #!; return self.b({x|h})", VECTORS),
        (LINEAR + "; self.b = nn.Linear(8, 8) #!", "return self.{a|b}(self.a(x))", VECTORS),
        (LINEAR + "; self.scale = nn.Parameter(torch.ones(8)) #!", "return self.a(x){| * self.scale}", VECTORS),
        (LINEAR, "x = self.a(x); {|x = }F.relu(x) #!; return x", VECTORS),
        (LINEAR + "; self.b = nn.Dropout()", "x = self.a(x); {|x = }self.b(x) #!; return x", VECTORS),
    ],
    "unregistered": [
        ("self.a = {|nn.ModuleDict}(dict(k=nn.Linear(8, 8))) #!", "return self.a['k'](x)", VECTORS),
        ("self.a = {[]|nn.ModuleList()} #!; self.a.append(nn.Sequential(nn.Linear(8, 8)))", "return self.a[0](x)", VECTORS),
        ("self.a = {|nn.ParameterList}([nn.Parameter(torch.ones(8))]) #!", "return x * self.a[0]", VECTORS),
        ("self.a = nn.Parameter(torch.randn(8){).to('cuda'|.to('cuda')}) #!", "return x * self.a", VECTORS),
        ("w = torch.ones(8){|.cuda()}; self.a = nn.Parameter(w / 2).cuda() #!", "return x * self.a", VECTORS),
        ("self.a = nn.Parameter(torch.Tensor(8).fill_(1){|.to('cuda')}).to('cuda') #!", "return x * self.a", VECTORS),
        ("self.a = nn.Parameter(torch.randn(8{|, device='cuda'})).to('cuda') #!", "return x * self.a", VECTORS),
        ("self.a = nn.Parameter(torch.randn(8){) * 0.1| * 0.1)} #!", "return x * self.a", VECTORS),
        ("self.a = {|nn.Parameter}(torch.randn(8, requires_grad=True)) #!", "return x * self.a", VECTORS),
        (LINEAR, "return {nn.LayerNorm(8)(self.a(x))|F.layer_norm(self.a(x), [8])} #!", VECTORS),
    ],
    "repeated-module": [
        ("self.a = nn.Sequential(*{[nn.Linear(8, 8), nn.ReLU()] * 2|[nn.Linear(8, 8), nn.Linear(8, 8)]}) #!", "return self.a(x)", VECTORS),
        ("one = nn.Linear(8, 8); self.a = nn.Sequential(*[{one|copy.deepcopy(one)} for _ in range(2)]) #!", "return self.a(x)", VECTORS),
    ],
    "in-place": [
        (LINEAR + "; self.b = nn.ReLU(inplace=True)", "h = self.b(self.a(x)); h {+=|= h +} x #!; return h", VECTORS),
        (LINEAR + "; self.b = nn.Linear(8, 8)", "h = self.a(x); h {+=|= h +} self.b(h) #!; return h", VECTORS),
        (LINEAR, "p = self.a(x).softmax(1){|.clone()}; p[:, 0] = 0 #!; return p", VECTORS),
        (LINEAR, "h = self.a(x); h {/=|= h /} h.norm(dim=1, keepdim=True) #!; return h", VECTORS),
        ("self.a = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid(), nn.Dropout(inplace={True|False})) #!", "return self.a(x)", VECTORS),
        (LINEAR + "; self.b = nn.Linear(8, 8)", "h = self.a(x); return torch.cat([h, self.b(F.leaky_relu(h, inplace={True|False}))], 1) #!", VECTORS),
    ],
    "eval-dropout": [
        ("self.a = nn.Dropout()", "return {nn.Dropout(0.5)|self.a}(x) #!", VECTORS),
        ("", "return F.scaled_dot_product_attention(x, x, x, dropout_p=0.1{| * self.training}) #!", TOKENS),
        ("", "return F.dropout2d(x, 0.1{|, self.training}) #!", IMAGES),
    ],
    "wrong-device": [
        ("self.a = nn.GRU(8, 4, batch_first=True)", "h = {torch.|x.new_}zeros(1, len(x), 4) #!; return self.a(x, h)[0]", TOKENS),
        ("{self.table = (|self.register_buffer('table', }torch.ones(8)) #!", "return x + self.table", VECTORS),
        ("self.a = nn.Embedding(9, 8)", "i = torch.arange(6){|.to(x.device)} #!; return x + self.a(i)", TOKENS),
        (LINEAR, "noise = torch.{randn(x.shape)|randn_like(x)} #!; return self.a(x) + noise.float()", VECTORS),
    ],
}  # fmt: skip

LOOK_ALIKES = [
    ("def make(w, device):;     self.a = nn.Parameter(w * 2).to(device); make(torch.ones(8), 'cpu')", "return x * self.a", VECTORS),
    ("", "b, c, h, w = x.shape; g = x.view(b, 8, -1); return ((g - g.mean(2, True)) / g.std(2, keepdim=True)).view(b, c, h, w)", "f32[B, 64, 8, 8]"),
    ("", "b, c, h, w = x.shape; return x.view(b, 2, c // 2, h, w).transpose(1, 2).reshape(b, -1, h, w)", "f32[B, 8, 4, 4]"),
    ("self.a = nn.Linear(16, 4)", "b, n, d = x.shape; return self.a(x.reshape(b, n // 2, 2 * d))", "f32[B, 16, 8]"),
    (LINEAR, "b, c, h, w = x.shape; return self.a(x.view(b, c, -1).mT).mT.reshape(b, c, h, w)", "f32[B, 8, 8, 8]"),
    (LINEAR, "n, b, _ = x.shape; q = self.a(x).view(n, b * 2, 4).transpose(0, 1); return (q @ q.mT).softmax(-1) @ q", "f32[6, B, 8]"),
    (LINEAR, "b, n, _ = x.shape; s = F.pad(self.a(x) @ x.mT, (1, 0)).view(b, n + 1, n)[:, 1:]; return s.softmax(-1)", TOKENS),
    (LINEAR, "b, n, d = x.shape; return self.a(x).reshape(b, d, n)[:, 1:].reshape(b, n, d - 1)", TOKENS),
    (LINEAR, "return self.a(x).view(-1, 3).relu().view(x.shape)", TOKENS),
    (LINEAR, "return F.mse_loss(self.a(x).view(-1, 3), x.view(-1, 3))", TOKENS),
    ("self.a = nn.Linear(4, 4)", "return self.a(x.view(-1, 4)).view(len(x), -1)", VECTORS),
    (LINEAR, "return self.a(x).view(-1, 8)", TOKENS),
    (LINEAR, "return self.a(x)[:2]", VECTORS),
    (LINEAR, "return torch.stack([self.a(x[i]).softmax(0) for i in range(len(x))])", "f32[3, 6, 8]"),
    (LINEAR, "h = self.a(x); return h, h[0]", TOKENS),
    ("self.a = nn.LSTM(8, 8)", "return self.a(x)[0]", "f32[6, 4, 8]"),
    ("self.a = nn.LSTM(8, 8, batch_first=True)", "return self.a(x[None])[0][0]", "f32[6, 8]"),
    ("self.a = nn.LSTM(8, 8, batch_first=True)", "return self.a(x)[0]", "f32[6, 8]"),
    ("self.a = nn.LSTM(8, 8)", "return self.a(x)[0][-1]", "f32[6, B, 8]"),
    ("self.a = nn.LSTM(8, 8)", "return self.a(x.transpose(0, 1))[0][-1]", TOKENS),
    ("self.a = nn.TransformerEncoderLayer(8, 2); self.b = nn.Parameter(torch.ones(2000, 1, 8))", "return self.a(x + self.b[: len(x)])", "f32[6, 4, 8]"),
    ("self.a = nn.Conv2d(3, 1, 16)", "w = self.a(x).flatten(1).T.softmax(1); return w @ x.flatten(1), w", "f32[20, 3, 16, 16]"),
    (LINEAR, "return y.softmax(0) @ self.a(x).softmax(0)", "f32[10, 8]", "f32[10, 10]"),
    (LINEAR, "h = self.a(x); return (h @ h.T).softmax(0) @ h", VECTORS),
    (LINEAR, "return (self.a(x) @ x.mT).softmax(-1) @ x", "f32[B, 1, 8]"),
    (LINEAR, "return F.nll_loss((self.a(x).softmax(1) + 1e-8).log(), y)", VECTORS, "i64[B]"),
    (LINEAR, "return F.cross_entropy(self.a(x).sigmoid() * 30, y)", VECTORS, "i64[B]"),
    (LINEAR, "return F.cross_entropy(self.a(x), x.softmax(1))", VECTORS),
    (LINEAR, f"{SCORES}; m = {TRIL}; return s.masked_fill(m == 0, -1e9).softmax(-1) + s.masked_fill(m.T == 0, -1e9).softmax(-1)", TOKENS),
    (LINEAR, f"{SCORES}; return s.masked_fill({TRIL}.T == 0, -1e9).softmax(-2)", TOKENS),
    ("self.a = nn.TransformerEncoderLayer(8, 2, batch_first=True)", "return self.a(x, nn.Transformer.generate_square_subsequent_mask(6, x.device))", TOKENS),
    ("self.a = nn.LSTM(8, 8, batch_first=True)", "_, (h, _) = self.a(x); return h[-1]", TOKENS),
    (LINEAR + HEAD, "h = self.a(x); self.extra = self.head(h).mean(); return h", VECTORS),
    (LINEAR + HEAD, "h = self.a(x); return self.head(h) if len(x) == 1 else h", VECTORS),
    (LINEAR, "return torch.distributions.Normal(self.a(x), 1, validate_args=False), x", VECTORS),
    (LINEAR, "h = self.a(x); F.relu(h, inplace=True); h.mul_(2) if False else None; print(h.mean()); return h", VECTORS),
    (LINEAR, "x.requires_grad_(); return torch.autograd.grad(self.a(x).sum(), x, create_graph=True)[0]", VECTORS),
    (LINEAR, "return torch.vmap(self.a)(x)", TOKENS),
    (LINEAR + "; self.all = [self.a, self.a]", "return self.all[1](x)", VECTORS),
    (LINEAR + "; self.all = nn.Sequential(self.a, self.a)", "return self.all(x)", VECTORS),
    (LINEAR + "; self.old = [nn.Linear(8, 8).requires_grad_(False)]", "return self.a(x) - self.old[0](x)", VECTORS),
    ("act = nn.ReLU(); self.a = nn.Sequential(nn.Linear(8, 8), act, nn.Linear(8, 8), act)", "return self.a(x)", VECTORS),
    ("", "edge = nn.Conv2d(3, 1, 3, bias=False).to(x.device); edge.weight.data = x.new_ones(1, 3, 3, 3); return edge(x)", IMAGES),
    (LINEAR, "return nn.Softmax(1)(nn.ReLU()(self.a(x)))", VECTORS),
    (CONV + "; self.b = nn.BatchNorm2d(8); self.c = nn.Conv2d(8, 8, 1)", "h = F.relu(self.b(self.a(x)), inplace=True); out = self.c(h); out += h; return out.relu_()", IMAGES),
    (LINEAR, "h = self.a(x).relu(); return F.relu(h * 2, inplace=True) + h", VECTORS),
    (LINEAR, "out = x.new_zeros(x.shape); out[:, 0] = self.a(x[:, 0]); out[:, 1] = self.a(x[:, 1]); return out", TOKENS),
    (LINEAR, "h = self.a(x).sigmoid(); h.data.clamp_(0.1, 0.9); return h", VECTORS),
    (LINEAR, "h = x.sigmoid(); h += 1; return self.a(h)", VECTORS),
    ("", "if self.training: x = F.dropout(x); return x", VECTORS),
    ("", "return F.dropout(x, 0.1, training=True)", VECTORS),
    ("", "return x[:, torch.arange(4)] * torch.tensor(2.0)", VECTORS),
    ("device = 'cpu'; self.table = torch.ones(8).to(device)", "return x + self.table", VECTORS),
    ("self.a = nn.GRU(8, 4, batch_first=True)", "p = nn.utils.rnn.pack_padded_sequence(x, y.cpu(), True); return self.a(p)[1]", TOKENS, "i64[B]"),
]  # fmt: skip


def warnings_of(source, templates, path):
    """With a number and with a name for the batch."""
    path.write_text(source)
    for batch in ("4", "batch") if "B" in "".join(templates) else ("",):
        report = mv.check(
            f"{path}:Net", {name: each.replace("B", batch) for name, each in zip("xy", templates)}
        )
        yield [d for d in report.diagnostics if d.severity != "note" or d.code == "internal"]


ROWS = [(code, *row) for code, rows in FAULTY.items() for row in rows]


@pytest.mark.parametrize("row", ROWS, ids=[f"{at}-{row[0]}" for at, row in enumerate(ROWS)])
def test_a_fault_is_shown_at_its_line_until_it_is_corrected(row, tmp_path):
    code, constructor, forward, *templates = row
    source = source_of(constructor, forward, ", ".join("xy"[: len(templates)]))
    faulty, corrected = sides_of(source)
    line = marked_line(faulty)
    for found in warnings_of(faulty, templates, tmp_path / "faulty.py"):
        assert [d.code for d in found] == [code]
        assert line in [found[0].line, *(place.location.line for place in found[0].related)]
    for found in warnings_of(corrected, templates, tmp_path / "corrected.py"):
        assert found == []


@pytest.mark.parametrize("row", LOOK_ALIKES, ids=map(str, range(len(LOOK_ALIKES))))
def test_a_look_alike_gets_no_warning(row, tmp_path):
    constructor, forward, *templates = row
    source = source_of(constructor, forward, ", ".join("xy"[: len(templates)]))
    for found in warnings_of(source, templates, tmp_path / "net.py"):
        assert found == []


@pytest.mark.parametrize(
    ("constructor", "forward", "codes"),
    [
        ("self.a = nn.Softmax(0)  # modelviz: allow[unused, mixes-samples]", "return self.a(x)", []),
        ("self.a = nn.Softmax(0)", "return self.a(x)  # modelviz: allow[mixes-samples]", []),
        ("self.a = nn.Softmax(0)", "return self.a(; x; )  #modelviz:allow[mixes-samples]", []),
        ("self.a = nn.Softmax(0)", "return self.a(x)  # modelviz: allow[unused]", ["mixes-samples"]),
        ("self.a = nn.Linear(9, 2)", "return self.a(x)  # modelviz: allow[size-mismatch]", ["size-mismatch"]),
    ],
)
def test_a_comment_accepts_a_warning_but_no_error(constructor, forward, codes, tmp_path):
    for found in warnings_of(source_of(constructor, forward, "x"), [VECTORS], tmp_path / "net.py"):
        assert [d.code for d in found] == codes


class Forgetful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [torch.nn.Linear(8, 8)]
        self.spare = torch.nn.Linear(8, 8)

    def forward(self, x):
        return torch.nn.functional.dropout(self.layers[0](x))


@pytest.mark.parametrize("training", [True, False])
def test_a_live_module_is_checked_in_either_mode_and_keeps_it(training):
    module = Forgetful().train(training)
    found = mv.check(module, {"x": "f32[4, 8]"}).diagnostics
    assert [d.code for d in found] == ["unregistered", "eval-dropout", "unused"]
    assert all(d.file == __file__ for d in found)
    assert module.training == module.spare.training == training


class Base(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.for_heirs = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.used(x)


class Heir(Base):
    def forward(self, x):
        return self.for_heirs(x)


class Stub(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dummy = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return x + 1


@pytest.mark.parametrize("kind", [Base, Stub])
def test_weights_for_a_subclass_or_in_a_stub_get_only_a_note(kind):
    assert [d[:2] for d in mv.check(kind(), "f32[4, 8]").diagnostics] == [("note", "unused")]


class Supervised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.side_head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        self.blank = torch.nn.Parameter(torch.ones(8))

    def forward(self, x):
        return self.body(x * self.blank) + self.side_head(x) if self.training else self.body(x)


def test_weights_that_only_training_uses_are_not_called_unused():
    for module in Supervised(), Supervised().eval(), torch.nn.Sequential(Supervised().eval()):
        assert mv.check(module, "f32[4, 8]").diagnostics == []


def test_a_line_that_writes_in_place_is_not_said_to_have_no_effect(tmp_path):
    forward = "self.mean.copy_(x.mean(0).detach()).view(1, 8); return x - self.mean"
    (tmp_path / "net.py").write_text(source_of("self.register_buffer('mean', torch.zeros(8))", forward, "x"))
    (found,) = mv.check(f"{tmp_path}/net.py:Net", "f32[4, 8]").diagnostics
    assert (found.severity, found.message) == ("note", "the result of view is dropped")


def test_equal_unused_layers_get_a_warning_for_each_attribute(tmp_path):
    constructor = f"{LINEAR}; make = lambda: nn.Sequential(nn.Linear(8, 8)); self.b = make(); self.c = make()"
    constructor += "; self.d, self.e = (nn.LayerNorm(8) for _ in range(2))"
    (tmp_path / "net.py").write_text(
        source_of(constructor, "return self.a(x)", "x") + "two = nn.Sequential(Net(), Net())"
    )
    found = mv.check(f"{tmp_path}/net.py:two", "f32[4, 8]").diagnostics
    assert [d.message.partition(" is never used")[0] for d in found] == ["0.b", "0.c", "0.d", "0.e"]
    assert all(f"also reaches 1.{name}" in d.notes[0] for name, d in zip("bcde", found))
