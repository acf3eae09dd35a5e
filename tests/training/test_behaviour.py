"""Each kind of fault in spellings that no rule names, its correction, and sound code that resembles it."""
# ruff: noqa: E501

import pytest
from training.nets import findings, lines_of, marked_line, sides_of, source_of

from support import need_module

torch = need_module("torch")

X = {"x": "f32[B, 6, 8]"}
ROWS = {"x": "f32[B, 8]"}
KEEP = {**X, "keep": "bool[B, 6]"}
MASK = {**X, "mask": "f32[B, 6]"}
LENGTHS = {**X, "lengths": "i64[B]"}
IDS = {"x": "i64[B, 10]"}
LABELLED = {**ROWS, "y": "i64[B]"}
A = "self.a = nn.Linear(8, 8)"
AB = f"{A}; self.b = nn.Linear(8, 8)"
MHA = "self.m = nn.MultiheadAttention(8, 2, batch_first=True)"
LAYER = "self.m = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)"
EMBED = "self.e = nn.Embedding(20, 8); self.head = nn.Linear(8, 20)"
SCORES = "s = self.a(x) @ x.mT; i = torch.arange(x.size(1), device=x.device)"
CAUSAL = "F.scaled_dot_product_attention(h, h, h, is_causal=True)"
FUTURE = "nn.Transformer.generate_square_subsequent_mask(h.size(1), h.device)"

FAULTY = {
    "mixes-samples": [
        (A, "h = self.a(x); return h.exp() / h.exp().sum({0|1}, keepdim=True) #!", ROWS),
        (A, "h = self.a(x); return h - h.logsumexp({0|1}, True) #!", ROWS),
        (A, "h = self.a(x); return h / h.norm({|dim=1, keepdim=True}) #!", ROWS),
        (A, "return self.a(x).sort({0|1})[0] #!", ROWS),
        (A, "return (self.a(x).softmax({0|2}) * mask[..., None]).sum((1, 2)) #!", MASK),
        (A, "return self.a(x).flip({0|1}) #!", ROWS),
        (A, "return F.gumbel_softmax(self.a(x), dim={0|1}) #!", ROWS),
        (A, "h = self.a(x); return h + h[{-1|:, -1:}] #!", X),
        (A, "h = self.a(x); return (h - h.mean({0|2}, True)) / h.std({0|2}, keepdim=True) #!", X),
        (AB, "b, n, d = x.shape; c = self.b(x.mean(1)).{repeat(n, 1)|repeat_interleave(n, 0)} #!; return (self.a(x.flatten(0, 1)) + c).view(b, n, d)", X),
    ],
    "leaks-future": [
        (A, f"{SCORES}; s = s.masked_fill(i[:, None] - i[None] {{>|<}} 0, -100) #!; return s.softmax(-1) @ x", X),
        (A, f"{SCORES}; s = s.masked_fill(i > i[:, None] {{+ 1|}}, -1e9) #!; e = s.exp(); return e / e.sum(-1, True) @ x", X),
        (A, f"{SCORES}; m = i <= i[:, None]; w = {{s.softmax(-1) * m|s.masked_fill(~m, -1e9).softmax(-1)}} #!; return w @ x", X),
        (f"{A}; self.c = nn.Conv1d(8, 8, 3, padding={{1|2}}) #!", f"h = self.c(self.a(x).mT)[..., :6].mT; return {CAUSAL}", X),
        (f"{A}; self.n = nn.{{InstanceNorm1d|BatchNorm1d}}(8) #!", f"h = self.n(self.a(x).mT).mT; return {CAUSAL}", X),
        (A, f"h = self.a(x); h = {CAUSAL}; return h * h.{{amax(1, True)|cummax(1)[0]}}.sigmoid() #!", X),
        (f"{A}; {LAYER}", f"h = self.a(x); h = {CAUSAL}; return self.m(h{{|, {FUTURE}}}) #!", X),
        ("self.c = nn.Conv1d(8, 8, 3); self.d = nn.Conv1d(8, 8, 3)", "h = self.c(F.pad(x.mT, (2, 0))).relu(); return self.d(F.pad(h, {(1, 1)|(2, 0)})) #!", X),
        (f"{EMBED}; self.r = nn.GRU(8, 4, batch_first=True, bidirectional={{True|False}}) #!; self.p = nn.LazyLinear(8)", "h = self.head(self.p(self.r(self.e(x[:, :-1]))[0]).relu()); return F.cross_entropy(h.mT, x[:, 1:])", IDS),
    ],
    "leaks-padding": [
        (A, f"{SCORES}; s = s.masked_fill(~keep[:, {{:, None|None}}], -1e9) #!; return s.softmax(-1) @ x", KEEP),
        (A, f"{SCORES}; s = s + (mask[:, None] - 1) * 1e{{-9|9}} #!; return s.softmax(-1) @ x", MASK),
        (A, "return self.a(x){|.masked_fill(~keep[..., None], -1e9)}.amax(1) #!", KEEP),
        (A, "w = self.a(x)[..., 0]{|.masked_fill(~keep, -1e9)}.softmax(1) #!; return (w[..., None] * x).sum(1)", KEEP),
        (LAYER, "pad = torch.arange(6, device=x.device) {<|>=} lengths[:, None] #!; return self.m(x, src_key_padding_mask=pad)", LENGTHS),
        (f"{EMBED}; {LAYER}", "return self.head(self.m(self.e(x), src_key_padding_mask=x {!=|==} 0)) #!", IDS),
        ("self.r = nn.GRU(8, 4, batch_first=True, bidirectional={True|False}) #!", "return self.r(x)[0] * keep[..., None]", KEEP),
    ],
    "attention-axis": [
        (AB, "w = torch.einsum('bid,bjd->bij', self.a(x), x).softmax({1|2}) #!; return torch.einsum('bij,bjd->bid', w, self.b(x))", X),
        (AB, "e = (self.a(x) @ x.mT).exp(); w = e / e.sum({-2|-1}, True) #!; return torch.bmm(w, self.b(x))", X),
        (AB, "w = (self.a(x) @ x.mT).softmax({1|2}) #!; return (w[..., None] * self.b(x)[:, None]).sum(2)", X),
    ],
    "not-finite": [
        (A, "z = F.normalize(self.a(x), dim=-1); return (z @ z.mT){|.clamp(-0.999, 0.999)}.acos() #!", X),
        (A, "d = (self.a(x) - self.a(y)).square().sum(1); return (d{| + 1e-8}) ** 0.5 #!", {**ROWS, "y": "f32[B, 8]"}),
        (A, "p = self.a(x).softmax(1); return -(p * (p{| + 1e-8}).log()).sum(1) #!", ROWS),
        (A, "return torch.log(1 - self.a(x).sigmoid(){| + 1e-6}) #!", ROWS),
        (A, "z = self.a(x); return 1 / (torch.cdist(z, z, 1){| + 1e-3}) #!", X),
        (A, f"{SCORES}; s = s.masked_fill(i {{>=|>}} i[:, None], -math.inf) #!; return s.softmax(-1) @ x", X),
        (f"{A}.half()", "h = self.a(x); return h / (h.norm(dim=1, keepdim=True) + {1e-8|1e-4}) #!", {"x": "f16[B, 8]"}),
    ],
    "eval-dropout": [
        (A, "if {|self.training and }random.random() < 0.5: return x #!; return x + self.a(x)", ROWS),
        (A, "h = self.a(x); if {True|self.training}: h = h * h.new_empty(len(h), 1).bernoulli_(0.7) / 0.7 #!; return x + h", ROWS),
    ],
    "no-gradient": [
        ("self.a = nn.Parameter(torch.{zeros|randn}(8, 2)) #!; self.b = nn.Parameter(torch.zeros(2, 8))", "return x + x @ self.a @ self.b", ROWS),
        ("self.a = nn.Parameter(torch.{zeros|randn}(2, 8)) #!; self.b = nn.Parameter(torch.zeros(8, 2))", "return x + F.linear(x, self.b @ self.a)", ROWS),
        (f"{A}; nn.init.zeros_(self.a.weight); nn.init.zeros_(self.a.bias); self.g = nn.Parameter(torch.{{zeros|ones}}(8)) #!", "return x + self.g * self.a(x)", ROWS),
        (AB, "return self.b(self.a(x).tanh(){.detach()|}) #!", ROWS),
    ],
    "loss-input": [
        (AB, "p = {(self.a(x).softmax(1) + self.b(x).softmax(1))|(self.a(x) + self.b(x))} / 2 #!; return F.cross_entropy(p, y)", LABELLED),
        (A, "p = self.a(x).log_softmax(1){.exp()|} #!; return F.cross_entropy(p, y)", LABELLED),
        (A, "h = self.a(x); e = h.exp(); p = {e / e.sum(1, True)|h} #!; return F.cross_entropy(p, y)", LABELLED),
        ("self.w = nn.Parameter(torch.randn(5, 8))", "return F.nll_loss((x @ self.w.T){|.log_softmax(1)}, y) #!", LABELLED),
        (A, "return F.nll_loss(F.{gelu(|log_softmax(dim=1, input=}self.a(x)), y, reduction='none') #!", LABELLED),
        (A, "return F.binary_cross_entropy(self.a(x).{tanh|sigmoid}(), y) #!", {**ROWS, "y": "f32[B, 8]"}),
        (A, "return F.cross_entropy(self.a(x){.clamp(min=0)|}, y) #!", LABELLED),
        (A, "return self.a(x){.relu()|}.sigmoid() #!", ROWS),
    ],
    "scrambled-axes": [
        (A, "h = torch.stack([self.a(x[:, i]) for i in range(6)]{|, 1}); return self.a(h.view(-1, 6, 8)) #!", X),
        (A, "h = torch.cat([x.new_ones(len(x), 1, 8), x], 1).mT.contiguous(); return self.a(h.{view(-1, 7, 8)|mT}) #!", X),
        ("self.a = nn.Conv2d(3, 4, 1)", "p = self.a(x).permute(0, 2, 3, 1).reshape(-1, 4); return F.cross_entropy(p, y{.mT|}.reshape(-1)) #!", {"x": "f32[B, 3, 5, 7]", "y": "i64[B, 5, 7]"}),
    ],
    "unused": [
        (A, "return self.a(x) - self.a({x|y}) #!", {**ROWS, "y": "f32[B, 8]"}),
        (MHA, "return self.m(x, {x, x|y, y})[0] #!", {**X, "y": "f32[B, 5, 8]"}),
        ("self.a = nn.Linear(8, 16)", "value, gate = self.a(x).chunk(2, -1); return value * {value|gate}.sigmoid() #!", ROWS),
        ("self.r = nn.GRU(8, 4, bidirectional=True)", "h = self.r(x.transpose(0, 1))[0]; return h{[-1]|.mean(0)} #!", X),
    ],
    "no-activation": [("self.a = nn.Linear(8, 32); self.b = nn.Linear(32, 4)", "return self.b(self.a(x){|.relu()}) #!", ROWS)],
    "large-epsilon": [("self.n = nn.BatchNorm1d(8, {|momentum=}0.8) #!", "return self.n(x)", ROWS)],
    "uninitialized": [("self.w = nn.Parameter(torch.Tensor(8, 4)) #!; {|nn.init.normal_(self.w)}", "return x @ self.w", ROWS)],
}  # fmt: skip

SOUND = {
    "a critic sees the batch's spread": ("self.a = nn.Linear(9, 1)", "return self.a(torch.cat([x, x.std(0).mean().expand(len(x), 1)], 1))", ROWS),
    "mixup": (A, "h = self.a(x); return 0.7 * h + 0.3 * h[torch.randperm(len(h))]", ROWS),
    "a softmax made stable by the largest score of all": (A, "h = self.a(x); e = (h - h.max()).exp(); return e / e.sum(1, True)", ROWS),
    "distances between samples": (A, "h = self.a(x); return (h[:, None] - h).abs().sum(-1).neg().exp().sum(1, keepdim=True) * h", ROWS),
    "sorted by length and back": (A, "order = x[:, 0].argsort(); return self.a(x[order])[order.argsort()]", ROWS),
    "two views in one batch": (A, "one, two = self.a(torch.cat([x, x * 2])).chunk(2); return one * two", ROWS),
    "a quantiser's scale": (A, "h = self.a(x); s = h.abs().max() / 127; return h + ((h / s).round() * s - h).detach()", ROWS),
    "a batch norm by hand": (A, "h = self.a(x); m = h.mean((0, 1)); return (h - m) * ((h - m).square().mean((0, 1)) + 1e-5).rsqrt()", X),
    "a graph": (A, "return torch.zeros_like(x).index_add(0, y[0], self.a(x)[y[1]])", {"x": "f32[12, 8]", "y": "i64[2, 30]"}),
    "a prefix that sees itself": (A, f"{SCORES}; return s.masked_fill((i > i[:, None]) & (i > 3), -1e9).softmax(-1) @ x", X),
    "blocks that see themselves": (A, f"{SCORES}; return s.masked_fill(i // 2 > i[:, None] // 2, -1e9).softmax(-1) @ x", X),
    "a position with the padding's id": (f"{EMBED}; {LAYER}; self.p = nn.Embedding(10, 8)", "h = self.e(x) + self.p(torch.arange(10, device=x.device)); return self.head(self.m(h, src_key_padding_mask=x == 0))", IDS),
    "mutual attention, one side scaled afterwards": (AB, "s = self.a(x) @ x.mT; w = F.normalize(s.softmax(2), 1, 1); return s.softmax(1) @ self.b(x) + w.mT @ x", X),
    "a window to both sides": (A, f"{SCORES}; m = torch.ones_like(s).tril(1).triu(-1); return s.masked_fill(m == 0, -1e9).softmax(-1) @ x", X),
    "a causal encoder that is pooled": (f"{A}; self.b = nn.Linear(8, 6)", f"h = self.a(x); return self.b({CAUSAL}.mean(1))", X),
    "an autoencoder of text": (f"{EMBED}; self.t = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)", f"h = self.e(x); return self.head(self.t(h, h, tgt_mask={FUTURE}))", IDS),
    "a translator with equal lengths": (f"{EMBED}; self.t = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)", f"h = self.e(y); return self.head(self.t(self.e(x), h, tgt_mask={FUTURE}))", {**IDS, "y": "i64[B, 10]"}),
    "a code that starts a causal decoder": (f"{A}; self.r = nn.GRU(8, 8, batch_first=True)", f"h = x + self.a(self.r(x)[1][0])[:, None]; return {CAUSAL}", X),
    "a forecast as long as the history": (f"{A}; self.t = nn.Linear(6, 6)", f"h = self.a(x - x.mean(1, True)); return self.t({CAUSAL}.mT).mT", X),
    "the lengths of the targets": (LAYER, "pad = torch.arange(6, device=x.device) >= x_len[:, None]; return self.m(x, src_key_padding_mask=pad), mel_len * 2", {**X, "x_len": "i64[B]", "mel_len": "i64[B]"}),
    "a mask that is picked by each sample's number": (A, f"{SCORES}; every = torch.ones(len(x), 6, dtype=torch.bool, device=x.device); m = every[torch.arange(len(x))[:, None, None], i]; return (s + torch.where(m, 0.0, -1e9)).softmax(-1) @ x", X),
    "a post-net": (f"{A}; self.c = nn.Conv1d(8, 8, 3, padding=1)", f"h = self.a(x); h = {CAUSAL}; return h, h + self.c(h.mT).mT", X),
    "the log-probability of each next token": (EMBED, f"h = self.e(x); p = self.head({CAUSAL}).log_softmax(-1); return p[:, :-1].gather(2, x[:, 1:, None])", IDS),
    "a causal convolution by FFT": (f"{A}; self.k = nn.Parameter(torch.randn(6, 8))", f"h = torch.fft.irfft(torch.fft.rfft(self.a(x), 12, 1) * torch.fft.rfft(self.k, 12, 0), 12, 1)[:, :6]; return {CAUSAL}", X),
    "a causal convolution beside full attention": (f"self.c = nn.Conv1d(8, 8, 3); {LAYER}", "return self.m(self.c(F.pad(x.mT, (2, 0))).mT)", X),
    "a mask that marks the padding": (LAYER, "return self.m(x, src_key_padding_mask=mask)", {**X, "mask": "bool[B, 6]"}),
    "a mask that is added": (A, f"{SCORES}; return (s + attention_mask[:, None]).softmax(-1) @ x", {**X, "attention_mask": "f32[B, 6]"}),
    "a mask of what to predict": (f"{LAYER}; self.t = nn.Parameter(torch.randn(8))", "return self.m(torch.where(mask[..., None], self.t, x))", {**X, "mask": "bool[B, 6]"}),
    "a mask for the loss": (LAYER, "return self.m(x) * loss_mask[..., None]", {**X, "loss_mask": "f32[B, 6]"}),
    "the mask of another input as long": (f"{LAYER}; self.c = nn.MultiheadAttention(8, 2, batch_first=True)", "return self.c(self.m(y), x, x, key_padding_mask=~keep)[0]", {**KEEP, "y": "f32[B, 6, 8]"}),
    "weights masked and summed to 1 again": (A, f"{SCORES}; w = s.softmax(-1) * keep[:, None]; return w / w.sum(-1, True) @ x", KEEP),
    "packed sequences": ("self.r = nn.GRU(8, 4, batch_first=True, bidirectional=True)", "p = nn.utils.rnn.pack_padded_sequence(x, lengths.cpu(), True, False); return self.r(p)[1].transpose(0, 1)", LENGTHS),
    "attention in both directions": (A, "s = self.a(x) @ y.mT; return s.softmax(2) @ y, s.softmax(1).mT @ x", {**X, "y": "f32[B, 5, 8]"}),
    "two sides that compete for each other": (A, "s = self.a(x) @ y.mT; return s.softmax(1) @ y, s.softmax(2).mT @ x", {**X, "y": "f32[B, 5, 8]"}),
    "linear attention": (AB, "return self.a(x).softmax(-1) @ (self.b(x).softmax(1).mT @ x)", X),
    "clusters": ("self.a = nn.Linear(8, 3)", "return self.a(x).softmax(-1).mT @ x", X),
    "a variational autoencoder": ("self.a = nn.Linear(8, 16)", "m, v = self.a(x).chunk(2, 1); return m + v.exp().sqrt() * torch.randn_like(m)", ROWS),
    "a sample of the model's own odds": (AB, "p = self.a(x).sigmoid(); return self.b(p * torch.bernoulli(p))", ROWS),
    "the root of a ReLU": (A, "return self.a(x).relu().sqrt()", ROWS),
    "an input that only fits an interface": (A, "return x + self.a(x)", {**ROWS, "y": "f32[B, 8]"}),
    "a teacher": (AB, "return F.mse_loss(self.a(x), self.b(x).detach())", ROWS),
    "zeros that wake each other": (f"{AB}; nn.init.zeros_(self.a.weight); nn.init.zeros_(self.a.bias); nn.init.zeros_(self.b.weight)", "return self.b(x + self.a(x))", ROWS),
    "a piece that is dropped by name": ("self.a = nn.Linear(8, 16)", "mean, _ = self.a(x).chunk(2, 1); return mean", ROWS),
    "a focal loss": (A, "p = -F.nll_loss(self.a(x).softmax(1), y, reduction='none'); return -((1 - p) ** 2 * (p + 1e-8).log()).mean()", LABELLED),
    "weights that are masked in place": ("self.c = nn.Conv1d(128, 128, 3, padding=1); self.a = nn.Linear(8, 128); self.register_buffer('m', torch.tensor([1.0, 1, 0]))", f"self.c.weight.data *= self.m; h = self.c(self.a(x).mT).mT; return {CAUSAL}", X),
    "a biaffine scorer": ("self.w = nn.Parameter(torch.randn(8, 24))", "b, n, d = x.shape; return (x.reshape(-1, d) @ self.w).view(b, n * 3, d).bmm(x.mT)", X),
    "copies of each token": (A, "b, n, d = x.shape; return self.a(x.repeat(1, 1, 3).view(b, n * 3, d))", X),
}  # fmt: skip

CASES = [
    pytest.param(code, *row, id=f"{code}-{at}")
    for code, rows in FAULTY.items()
    for at, row in enumerate(rows)
]


@pytest.mark.parametrize(("code", "constructor", "forward", "inputs"), CASES)
def test_a_fault_is_shown_at_its_line_until_it_is_corrected(code, constructor, forward, inputs, tmp_path):
    faulty, corrected = sides_of(source_of(constructor, forward, ", ".join(inputs)))
    batch = "batch" if code == "mixes-samples" else "4"  # an unnamed first axis may be mixed on purpose
    found = findings(faulty, inputs, tmp_path / "faulty.py", batch)
    assert [d.code for d in found] == [code]
    assert marked_line(faulty) in lines_of(found[0])
    assert findings(corrected, inputs, tmp_path / "corrected.py") == []


@pytest.mark.parametrize("batch", ["4", "batch"])
@pytest.mark.parametrize("name", SOUND)
def test_sound_code_gets_no_warning(name, batch, tmp_path):
    constructor, forward, inputs = SOUND[name]
    assert (
        findings(source_of(constructor, forward, ", ".join(inputs)), inputs, tmp_path / "net.py", batch) == []
    )
