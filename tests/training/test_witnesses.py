"""What the real runs promise, whatever they find: evidence, proved help, a budget, and a module left as it was."""

import json
import random
import runpy

import pytest
from training.nets import findings, sides_of, source_of

import modelviz as mv
from support import cli, need_module

torch = need_module("torch")
nn = torch.nn

X = {"x": "f32[batch, seq, 8]"}
A = "self.a = nn.Linear(8, 8)"
MASKED = "n = x.size(1); s = (self.a(x) @ x.mT).masked_fill({} == 0, -1e9); return s.softmax({}) @ x"
ONES = "torch.ones(n, n, device=x.device)"
CENTRED = "h = self.a(x); return h - h.mean(1, keepdim=True)"


def check(tmp_path, constructor, forward, inputs=X, **options):
    return findings(
        source_of(constructor, forward, ", ".join(inputs)), inputs, tmp_path / "net.py", **options
    )


def test_a_leak_has_its_evidence_its_proved_help_and_its_path(tmp_path):
    (found,) = check(tmp_path, A, MASKED.format(f"{ONES}.tril(1)", -1))
    assert "each position sees the next one" in found.message
    assert (
        found.evidence.startswith("changing x from position ")
        and "moved the output at position" in found.evidence
    )
    assert found.help == "use tril(0), not tril(1)"
    assert found.path == ("tril", "eq", "masked_fill", "softmax", "matmul_1")
    assert check(tmp_path, A, MASKED.format(f"{ONES}.tril(1)", -1)) == [found]


@pytest.mark.parametrize("witness", [True, False])
def test_help_never_inverts_a_sound_mask(witness, tmp_path):
    (found,) = check(tmp_path, A, MASKED.format(f"{ONES}.tril()", 1), witness=witness)
    assert found.help == ("use dim=-1, not dim=1" if witness else "normalise along the last axis")


@pytest.mark.parametrize("witness", [True, False])
def test_help_names_the_channels_of_an_image(witness, tmp_path):
    inputs = {"x": "f32[4, 3, 8, 8]"}
    (found,) = check(
        tmp_path,
        "self.c = nn.Conv2d(3, 6, 1)",
        "return F.normalize(self.c(x), dim=0)",
        inputs,
        witness=witness,
    )
    assert "dim=1" in found.help and bool(found.evidence) == witness


@pytest.mark.parametrize(
    ("statistic", "result"),
    [
        ("m = h.mean().item()", "h - m"),
        ("m = torch.tensor(h.mean(0).tolist(), device=h.device)", "h * m"),
        ("m = h.mean((0, 1)).argsort().numpy()", "h[..., m]"),
        ("h.sum().item(); m = h.mean(0)", "h - m"),
    ],
)
def test_a_leak_through_python_is_blamed_on_the_call_that_reads_across_the_batch(statistic, result, tmp_path):
    (found,) = check(tmp_path, A, f"h = x.relu(); {statistic}; return self.a({result})")
    assert (found.code, found.node) == ("mixes-samples", "mean")


def test_a_statistic_that_is_only_logged_is_not_blamed(tmp_path):
    (found,) = check(tmp_path, A, "h = self.a(x); self.seen = h.mean().item(); return h.roll(1, 0)")
    assert (found.code, found.node) == ("mixes-samples", "roll")


def test_a_large_mask_is_made_again_from_its_history(tmp_path):
    constructor = f"{A}; m = torch.zeros(600, 600); m[:] = 1; self.register_buffer('m', m.tril({{}})[None])"
    forward = MASKED.format("self.m[:, :n, :n]", -1)
    assert check(tmp_path, constructor.format(0), forward) == []
    assert [(d.code, bool(d.evidence)) for d in check(tmp_path, constructor.format(1), forward)] == [
        ("leaks-future", True)
    ]


def test_a_billion_weights_are_witnessed(tmp_path):
    constructor = "self.a = nn.Linear(8, 32_000); self.b = nn.Linear(32_000, 32_000)"
    (found,) = check(tmp_path, constructor, "h = self.b(self.a(x).relu()); return h - h[:1]")
    assert found.code == "mixes-samples" and found.evidence


def test_a_product_with_overlapping_weights_is_the_real_one():
    from modelviz.graphlib.frontends.torch.witness.weights import Pools

    pools, x = Pools(), torch.linspace(-1, 1, 2 * 290).view(2, 290)
    matrix = pools.view(torch.arange(127.0).cos(), torch.Size([300, 700]))[10:, 3:]
    assert pools.is_a_matrix(matrix)
    assert torch.allclose(pools.product(x, matrix), x @ matrix.contiguous(), atol=1e-4)


def test_past_the_budget_a_note_says_so(tmp_path):
    forward = "assert x.size(-1) == 2048; return self.c(x)"
    (note,) = check(tmp_path, "self.c = nn.Conv2d(3, 64, 3)", forward, {"x": "f32[2, 3, 2048, 2048]"})
    assert (note.severity, note.code) == (
        "note",
        "check-skipped",
    ) and "100,000,000 activations" in note.message


def test_a_model_that_resizes_its_input_is_stopped_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("modelviz.graphlib.frontends.torch.witness.recording._MOST_ELEMENTS", 10**5)
    forward = "return self.c(F.interpolate(x, 128))"
    (note,) = check(tmp_path, "self.c = nn.Conv2d(3, 64, 3)", forward, {"x": "f32[2, 3, 512, 512]"})
    assert note.code == "check-skipped" and "100,000 numbers" in note.message


def test_a_large_image_is_made_smaller(tmp_path):
    forward = "h = self.c(x); return h / h.std()"
    (found,) = check(tmp_path, "self.c = nn.Conv2d(3, 64, 3)", forward, {"x": "f32[batch, 3, 2048, 2048]"})
    assert found.code == "mixes-samples"


@pytest.mark.parametrize(
    ("start", "result", "when"),
    [
        ("zeros_", "(h + 2).sigmoid().log()", "with random weights and logits 1,000 times as large"),
        ("zeros_", "F.softplus(h).log()", None),
        ("zeros_", "(1 + h).sqrt()", None),
        ("zeros_", "h.sqrt()", "with random weights and inputs"),
        ("normal_", "(1 + h).sqrt()", "with random weights and inputs"),
    ],
)
def test_a_lost_gradient_is_not_blamed_on_weights_that_the_model_starts_at_zero(
    start, result, when, tmp_path
):
    constructor = f"{A}; nn.init.{start}(self.a.weight); nn.init.zeros_(self.a.bias)"
    found = check(tmp_path, constructor, f"h = 200 * self.a(x); return {result}")
    evidence = [d.evidence.partition(", the gradient")[0] for d in found if d.severity == "warning"]
    assert evidence == ([when] if when else [])

    net = runpy.run_path(str(tmp_path / "net.py"))["Net"]()
    net(torch.linspace(-1, 1, 64).view(2, 4, 8)).sum().backward()
    assert net.a.weight.grad.isfinite().all() == (when != "with random weights and inputs")


def test_a_live_module_keeps_its_state():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.a = nn.utils.spectral_norm(nn.Linear(8, 8))
            self.norm = nn.BatchNorm1d(8)
            self.register_buffer("calls", torch.zeros(()))
            self.register_buffer("queue", torch.zeros(200, 200))
            self.seen = []

        def forward(self, x):
            self.train()
            self.calls += 1
            self.queue[0] += 1
            self.norm.weight.data.mul_(2)
            self.seen.append(h := self.norm(self.a(x)))
            return (h - h + random.random() * 0).square().sqrt()

    net = Net().eval()
    before, states = (
        {k: v.clone() for k, v in net.state_dict().items()},
        (random.getstate(), torch.get_rng_state()),
    )
    assert [d.code for d in mv.check(net, "f32[4, 8]").diagnostics] == [
        "not-finite"
    ]  # so it ran backward too
    assert all(torch.equal(value, before[key]) for key, value in net.state_dict().items())
    assert (net.training, net.seen, [w.grad for w in net.parameters()]) == (False, [], [None] * 4)
    assert random.getstate() == states[0] and torch.equal(torch.get_rng_state(), states[1])


@pytest.mark.parametrize(
    ("code", "constructor", "forward"),
    [
        ("leaks-future", A, MASKED.format(f"{ONES}.tril(1)", -1)),
        (
            "unregistered",
            "device = 'cpu'; self.w = nn.Parameter(torch.randn(8)).to(device)",
            "return x * self.w",
        ),
        ("uninitialized", "self.w = nn.Parameter(torch.empty(8))", "return x + self.w"),
        (
            "repeated-module",
            "stack = nn.ModuleList([nn.Linear(8, 8)] * 2); self.d = nn.ModuleDict({'s': stack})",
            "return self.d['s'][1](self.d['s'][0](x).relu())",
        ),
        (
            "no-gradient",
            "self.a = nn.Parameter(torch.zeros(8, 9000)); self.b = nn.Parameter(torch.zeros(9000, 8))",
            "return x + x @ self.a @ self.b",
        ),
    ],
)
def test_a_live_module_gets_the_warnings_of_its_file(code, constructor, forward, tmp_path):
    (by_name,) = check(tmp_path, constructor, forward)
    (live,) = mv.check(runpy.run_path(str(tmp_path / "net.py"))["Net"](), X).diagnostics
    assert (live.code, live.message, live.evidence, live.line) == (
        code,
        by_name.message,
        by_name.evidence,
        by_name.line,
    )


def test_a_plain_list_of_blocks_wants_a_module_list(tmp_path):
    constructor = "self.blocks = [nn.TransformerEncoderLayer(8, 2, batch_first=True)]"
    (found,) = check(tmp_path, constructor, "return self.blocks[0].linear1.forward(x)")
    assert found.help == "wrap it in nn.ModuleList(...)"


@pytest.mark.parametrize(
    ("inputs", "codes"),
    [
        ({"x": "f32[N, 8]"}, ["mixes-samples"]),
        ({"x": "f32[bsz, 8]"}, ["mixes-samples"]),
        ({"x": "f32[8, 8]", "y": "f32[8, 8]"}, ["mixes-samples"]),
        ({"x": "f32[points, 8]"}, ["check-skipped"]),
        ({"x": "f32[time, 8]"}, []),
    ],
)
def test_the_batch_is_inferred_or_the_report_says_that_it_was_not(inputs, codes, tmp_path):
    forward = f"return self.a({' + '.join(inputs)}).softmax(0)"
    assert [d.code for d in check(tmp_path, A, forward, inputs)] == codes


@pytest.mark.parametrize(("axis", "codes"), [(0, ["mixes-samples"]), (1, [])])
def test_a_guessed_input_is_judged_beside_a_layer_that_takes_time_first(axis, codes, tmp_path):
    source = source_of(
        f"{A}; self.r = nn.GRU(8, 8)", f"h = self.a(x); return h.softmax({axis}), self.r(h[None])[0]", "x"
    )
    assert [d.code for d in findings(source, {}, tmp_path / "net.py")] == codes


@pytest.mark.parametrize("witness", [True, False])
def test_causality_can_be_demanded(witness, tmp_path):
    assert check(tmp_path, A, CENTRED, witness=witness) == []
    (found,) = check(tmp_path, A, CENTRED, causal="seq", witness=witness)
    assert (found.code, found.node, bool(found.evidence)) == ("leaks-future", "mean", witness)
    for sound in "return self.a(x).cumsum(1)", MASKED.format(f"{ONES}.tril()", -1):
        assert check(tmp_path, A, sound, causal="seq", witness=witness) == []
    with pytest.raises(
        mv.ModelvizError, match="no input has an axis 'sq' to be causal along; did you mean 'seq'"
    ):
        check(tmp_path, A, CENTRED, causal="sq")


@pytest.mark.slow
def test_the_options_and_their_settings(tmp_path, monkeypatch):
    def evidence(*flags):
        (model,) = json.loads(cli("check", "--format", "json", *flags).stdout)["models"]
        return [bool(each["evidence"]) for each in model["diagnostics"]]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(source_of(A, CENTRED, "x"))
    named = "net.py:Net", "--input", f"x={X['x']}"
    assert [
        evidence(*named, *flags) for flags in ([], ["--causal", "seq"], ["--causal", "seq", "--no-witness"])
    ] == [[], [True], [False]]
    assert cli("check", *named, "--causal", "time").exit_code == 2
    entry = f'models = [{{ path = "net.py:Net", inputs = {{ x = "{X["x"]}" }}, causal = "seq" }}]'
    for setting, expected in ("", [True]), ("witness = false", [False]):
        (tmp_path / "pyproject.toml").write_text(f"[tool.modelviz]\n{setting}\n{entry}\n")
        assert evidence() == expected


@pytest.mark.parametrize(
    "probe", ["is_cleared_at_once", "leaked_padding", "singular_points", "misnormalised"]
)
def test_a_bug_in_a_probe_is_seen(probe, tmp_path, monkeypatch):
    monkeypatch.setattr(f"modelviz.graphlib.analysis.witness.all.{probe}", lambda bench: [][0])
    assert [d.code for d in check(tmp_path, A, CENTRED)] == ["internal"]


@pytest.mark.parametrize(
    "forward",
    [
        "return self.a(x).relu()",
        "h = self.a(x); v = h[:, :2]; v.mul_(2); return h, v",
        "h = self.a(x); loss = F.mse_loss(h, x); h.zero_(); return loss, h",
        "h = self.a(x); return h, F.mse_loss(h, x)",
        "h = self.a(x); return h, F.mse_loss(h.contiguous(), x)",
        "h = self.a(x); torch.add(x, x, out=h); return F.relu(h, inplace=True)",
        "return self.a(x) * nn.Parameter(torch.arange(8.0))",
    ],
)
def test_a_run_for_its_ends_alone_has_those_of_a_whole_run(forward, tmp_path, monkeypatch):
    from modelviz.graphlib.analysis.witness.bench import ends_of

    ends = []

    def run_both_ways(bench):
        for tape in bench.tape, bench.run(only_ends=True):
            ends.append([each.elements.tolist() for each in ends_of(tape)])
        return True

    monkeypatch.setattr("modelviz.graphlib.analysis.witness.all.is_cleared_at_once", run_both_ways)
    check(tmp_path, A, forward)
    whole, short = ends
    assert whole and short == whole


WIDE = "self.a = nn.Linear(8, 9000, bias=False)"
STARTS = [
    (f"{A}; self.g = nn.Parameter(torch.full((8,), {{1e-4|0.9}}))", "1 + 9 * self.g * self.a(x)"),
    (f"{A}; self.g = nn.Parameter(torch.linspace({{5|-5}}, 9, 8))", "self.g + self.a(x).tanh()"),
    (f"{A}; self.g = nn.Parameter(torch.empty(8)); self.g.data.copy_(torch.eye(8)[0] - {{-2|5}})",
     "self.g + self.a(x).tanh()"),
    (f"{A}; nn.init.normal_(self.a.weight, std={{1e-4|1}}); nn.init.zeros_(self.a.bias)", "1 + 50 * self.a(x)"),
    (f"{A}; nn.init.{{eye_|orthogonal_}}(self.a.weight); nn.init.zeros_(self.a.bias)", "self.a(x.exp())"),
    (f"{WIDE}; nn.init.constant_(self.a.weight, {{1|-1}})", "self.a(x.exp())"),
    (f"{WIDE}; self.a.weight.data.uniform_({{0|-1}}, 1)", "self.a(x.exp())"),
    (f"{A}; self.a.bias.data[:] = {{9|0}}", "self.a(x)"),
    (f"{A}; self.w = nn.Parameter({{1e-4|1}} * torch.randn(8, 8))", "1 + 50 * self.a(x) @ self.w"),
    (f"{A}; self.w = nn.Parameter((torch.rand(8, 8) - {{0|1}}) / 2)", "self.a(x).exp() @ self.w"),
    (f"{A}; self.w = nn.Parameter({{1|0}} - torch.rand(8, 8))", "self.a(x).exp() @ self.w"),
    (f"{A}; self.a.weight.data *= {{1e-4|1}}; self.a.bias.data.zero_()", "1 + 50 * self.a(x)"),
    (f"{A}; nn.init.orthogonal_(self.a.weight, {{1e-4|1}}); self.a.bias.data.zero_()", "1 + 50 * self.a(x)"),
    (f"{WIDE}; nn.init.orthogonal_(self.a.weight, {{1e-3|30}})", "1 + 50 * self.a(x)"),
    (f"{WIDE}; nn.init.trunc_normal_(self.a.weight, std={{1e-4|1}})", "1 + 50 * self.a(x)"),
    (f"{WIDE}; self.a.weight.data.zero_(); nn.init.trunc_normal_(self.a.weight, a={{0|-2}})", "self.a(x.exp())"),
    (f"{WIDE}; self.a.weight.data.mul_({{1e-4|1}}); import copy; self.a = copy.deepcopy(self.a)", "1 + 50 * self.a(x)"),
]  # fmt: skip


@pytest.mark.parametrize(("constructor", "operand"), STARTS)
def test_a_nan_counts_only_if_the_models_own_initial_weights_give_it(constructor, operand, tmp_path):
    for side, is_sound in zip(sides_of(constructor), (True, False)):
        found = check(tmp_path, side, f"return ({operand}).sqrt()")
        assert [d.code for d in found if d.severity == "warning"] == ([] if is_sound else ["not-finite"])
        net = runpy.run_path(str(tmp_path / "net.py"))["Net"]()
        assert net(torch.linspace(-2, 2, 512).cos().view(8, 8, 8) * 2).isfinite().all() == is_sound


@pytest.mark.parametrize(
    ("mask", "scores"),
    [
        ("torch.ones(9, 9).tril({0|1})", "s.masked_fill(self.m[:6, :6].detach() == 0, -1e9)"),
        ("torch.ones(600, 600).tril({0|1})", "s.masked_fill(self.m[:6, :6].detach() == 0, -1e9)"),
        ("torch.full((6, 6), -math.inf).triu({1|2})", "s + self.m"),
        ("torch.tensor(-math.inf)", "torch.where(x.new_ones(6, 6).tril({0|1}).bool(), s, self.m)"),
    ],
)
def test_a_mask_that_is_kept_in_a_parameter_is_run_as_it_is(mask, scores, tmp_path):
    constructor = f"{A}; self.causal = True; self.m = nn.Parameter({mask})"
    source = source_of(constructor, f"s = self.a(x) @ x.mT; return ({scores}).softmax(-1) @ x", "x")
    for side, leaks in zip(sides_of(source), (False, True)):
        found = findings(side, {"x": "f32[B, 6, 8]"}, tmp_path / f"net_{leaks}.py")
        assert ("leaks-future" in [d.code for d in found]) == leaks


def loses_a_gradient(path):
    net = runpy.run_path(str(path))["Net"]()
    net(torch.linspace(0.1, 0.9, 384).view(8, 6, 8)).sum().backward()
    return not all(w.grad is None or w.grad.isfinite().all() for w in net.parameters())


@pytest.mark.parametrize(
    ("start", "operand"),
    [
        ("torch.ones(8, 8).triu({0|1})", "x @ self.w"),
        ("torch.ones(8, 8).tril()", "x @ self.w {+|-} 1"),
        ("torch.ones(600, 600).triu({0|1})", "x @ self.w[:8]"),
        ("torch.ones(8, 8).triu(1), requires_grad={False|True}", "x @ self.w"),
        ("torch.ones(8, 8).triu(1)", "x @ self.w{.detach()|}"),
    ],
)
def test_a_weight_that_starts_as_a_mask_can_lose_its_gradient(start, operand, tmp_path):
    source = source_of(
        f"{A}; self.w = nn.Parameter({start})", f"return self.a(x)[..., :1] + ({operand}).sqrt()", "x"
    )
    for side, is_lost in zip(sides_of(source), (False, True)):
        found = findings(side, X, path := tmp_path / f"net_{is_lost}.py")
        assert ("not-finite" in [d.code for d in found]) == is_lost == loses_a_gradient(path)


@pytest.mark.parametrize("width", [5000, 530_000])
@pytest.mark.parametrize(("std", "codes"), [(1e-4, []), (1, ["not-finite"])])
def test_a_large_live_weight_keeps_its_scale(width, std, codes):
    class Net(nn.Linear):
        def forward(self, x):
            return (1 + 50 * super().forward(x)).sqrt()

    nn.init.normal_((net := Net(8, width, bias=False)).weight, std=std)
    assert [d.code for d in mv.check(net, "f32[4, 8]").diagnostics if d.severity == "warning"] == codes


@pytest.mark.parametrize(
    "result",
    [
        "(h.abs(){ + 1e-8|}).sqrt()",
        "h.pow(2).sum(-1){.clamp(min=1e-8)|} ** 0.5",
        "{h.norm(dim=-1)|(h[..., 0] ** 2 + h[..., 1] ** 2).sqrt()}",
        "{F.normalize(h, dim=-1)|h / h.norm(dim=-1, keepdim=True)}",
        "h * h.square().mean(-1, keepdim=True){.add(1e-6)|}.rsqrt()",
        "h.abs().{log1p|log}()",
        "(h + {x|0}).square().sum(-1).sqrt()",
    ],
)
def test_a_layer_that_starts_at_zero_takes_a_root_or_a_division_to_its_edge(result, tmp_path):
    constructor = f"{A}; nn.init.zeros_(self.a.weight); nn.init.zeros_(self.a.bias)"
    source = source_of(constructor, f"h = self.a(x); return {result}", "x")
    for side, is_lost in zip(sides_of(source), (False, True)):
        found = findings(side, X, path := tmp_path / f"net_{is_lost}.py")
        assert [d.code for d in found] == ["not-finite"] * is_lost
        assert loses_a_gradient(path) == is_lost


def test_noise_in_training_may_keep_a_layer_of_zeros_from_the_edge(tmp_path):
    constructor = f"{A}; nn.init.zeros_(self.a.weight); nn.init.zeros_(self.a.bias)"
    forward = "h = self.a(x); h = h + torch.randn_like(h) if self.training else h; return h.abs().sqrt()"
    assert check(tmp_path, constructor, forward) == [] and not loses_a_gradient(tmp_path / "net.py")


TABLE = "self.e = nn.Embedding(50, 8, padding_idx=0)"
UNIT = "e = self.e(x); return self.a(e / e.norm(dim=-1, keepdim=True))"
IDS, PAIR = {"x": "i64[batch, 9]"}, {"x": "i64[batch, 9]", "y": "i64[batch, 9]"}
KEPT = {**IDS, "keep": "bool[batch, 9]"}
LOOK_UPS = [
    (True, TABLE, UNIT, IDS),
    (True, TABLE, UNIT, KEPT),
    (True, "self.e = nn.Embedding(50, 8, padding_idx=-1)", UNIT, IDS),
    (True, "self.e = nn.Embedding(900_000, 8, padding_idx=1)", UNIT, IDS),
    (True, f"{TABLE}; self.e.weight.data.normal_(0, 0.02); self.e.weight.data[0] = 0", UNIT, IDS),
    (True, TABLE, "e = self.e(torch.cat([x, y], 1)); return self.a(e / e.norm(dim=-1, keepdim=True))", PAIR),
    (False, "self.e = nn.Embedding(50, 8)", UNIT, IDS),
    (False, f"{TABLE}; nn.init.xavier_uniform_(self.e.weight)", UNIT, IDS),
    (False, "self.e = nn.Embedding(900_000, 8, padding_idx=1); nn.init.normal_(self.e.weight)", UNIT, IDS),
    (False, TABLE, "return self.a(F.normalize(self.e(x), dim=-1))", IDS),
    (False, TABLE, "e = self.e(x); return self.a(e / (e.square().sum(-1, keepdim=True).sqrt() + 1e-8))", IDS),
    (False, TABLE, "e = self.a(self.e(x)); return e / e.norm(dim=-1, keepdim=True)", IDS),
    (False, TABLE, "e = self.e(x).sum(1); return self.a(e / e.norm(dim=-1, keepdim=True))", IDS),
    (False, TABLE, "e = self.e(x)[:, -1]; return self.a(e / e.norm(dim=-1, keepdim=True))", IDS),
    (False, TABLE, "e = self.e(x); return self.a((e / e.norm(dim=-1, keepdim=True)).nan_to_num())", IDS),
    (False, TABLE, "e = self.e(x)[keep]; return self.a(e / e.norm(dim=-1, keepdim=True))", KEPT),
    (False, TABLE, "e = self.e(y); return self.a(self.e(x) * e / e.norm(dim=-1, keepdim=True))", PAIR),
]


@pytest.mark.parametrize(("is_faulty", "table", "forward", "inputs"), LOOK_UPS)
def test_a_division_by_the_norm_of_padding(is_faulty, table, forward, inputs, tmp_path):
    source = source_of(f"{table}; {A}", forward, ", ".join(inputs))
    found = [d for d in findings(source, inputs, tmp_path / "net.py") if d.code != "unused"]
    assert [d.code for d in found] == ["not-finite"] * is_faulty
    assert all("padding_idx" in d.evidence for d in found)
    live = runpy.run_path(str(tmp_path / "net.py"))["Net"]()
    assert ("not-finite" in [d.code for d in mv.check(live, inputs).diagnostics]) == is_faulty


@pytest.mark.parametrize(
    ("length", "codes"),
    [
        ("steps.sum(1)", []),
        ("torch.tensor([int(each.sum().item()) for each in steps], device=x.device)", []),
        ("torch.LongTensor([int(each.sum().item()) for each in steps]).to(x.device)", []),
        ("torch.zeros(len(x), device=x.device)", ["not-finite"]),
    ],
)
def test_a_length_that_random_weights_predict_proves_no_empty_row(length, codes, tmp_path):
    forward = (
        f"guess = self.b(x)[..., 0]; steps = (guess.detach() - 50).round().clamp(min=0); n = {length}; "
        "hidden = torch.arange(x.size(1), device=x.device) >= n[:, None]; "
        "return (self.a(x) @ x.mT).masked_fill(hidden[:, None], -torch.inf).softmax(-1) @ x, guess"
    )
    source = source_of(f"{A}; self.b = nn.Linear(8, 1)", forward, "x")
    found = findings(source, {"x": "f32[3, 6, 8]"}, tmp_path / "net.py")
    assert [d.code for d in found if d.severity != "note"] == codes


@pytest.mark.parametrize(("step", "codes"), [("nn.Identity()", ["not-finite"]), ("globals()['Noise']()", [])])
def test_only_the_models_own_branch_on_training_excuses_padding(step, codes, tmp_path):
    forward = UNIT.replace("self.e(x)", "self.step(self.e(x))")
    source = source_of(f"{TABLE}; {A}; self.step = {step}", forward, "x") + (
        "class Noise(nn.Module):\n    def forward(self, x):\n"
        "        return x + torch.randn_like(x) if self.training else x\n"
    )
    assert [d.code for d in findings(source, IDS, tmp_path / "net.py")] == codes
