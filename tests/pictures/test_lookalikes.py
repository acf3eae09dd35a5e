"""A model that only resembles a known design doesn't get that design's words."""

import pytest
from pictures.test_consistency import words
from pictures.test_designs import IMAGE, TOKENS, Residual, asides, conv, figure, titles

import modelviz as mv
from modelviz.render.picture.fold.words.operations import heads_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Holder(nn.Module):
    def __init__(self, **members):
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)


def linears(count):
    return nn.ModuleList(nn.Linear(8, 8) for _ in range(count))


class Denoiser(Holder):
    def forward(self, x):
        noise, spectrum = torch.randn_like(x), torch.log(x.abs() + 1)
        return {"prediction": self.layer(spectrum + noise), "noise": noise, "spectrum": spectrum}


def test_an_output_without_weights_keeps_its_box_if_it_is_no_statistic():
    view = figure(Denoiser(layer=nn.Linear(8, 8)), TOKENS)
    assert [box.title for box in view.boxes if box.output] == ["Prediction", "Noise", "Spectrum"]


class FirstFeature(Holder):
    def forward(self, x):
        return self.out(self.layer(x)[:, :, 0])


def test_a_feature_of_each_token_is_no_step():
    assert "Select" in titles(figure(FirstFeature(layer=nn.Linear(8, 4), out=nn.Linear(16, 2)), TOKENS))


def test_a_pool_of_a_vector_into_several_bins_is_not_global():
    model = nn.Sequential(nn.Linear(8, 16), nn.AdaptiveAvgPool1d(4), nn.Linear(4, 2))
    assert "Adaptive avg pool" in titles(figure(model, "f32[batch, 8]"))


class Exponential(Holder):
    def forward(self, x):
        return (2 ** (self.layers[0](x) - self.layers[1](x))).mean()


def test_a_power_of_two_is_no_square():
    assert titles(figure(Exponential(layers=linears(2)), TOKENS))[-4:-1] == ["Subtract", "Pow", "Mean"]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = linears(4)

    def forward(self, x, bias):
        v = self.v(x)
        return self.o((self.q(x) @ self.k(x).transpose(1, 2) + bias).softmax(-1) @ v), v


class ValueResidual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attn = nn.LayerNorm(8), Attention()
        self.mlp = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8))

    def forward(self, x, bias):
        y, v = self.attn(self.norm(x), bias)
        x = x + y
        return x + self.mlp(x) + v


class Biased(Holder):
    def forward(self, x):
        bias = self.bias(x)
        for block in self.blocks:
            x = block(x, bias)
        return x


def test_attention_that_takes_a_bias_and_returns_its_values_is_not_joint():
    model = Biased(bias=nn.Linear(8, 16), blocks=nn.ModuleList(ValueResidual() for _ in range(6)))
    assert "Self-attention" in titles(figure(model, TOKENS))


class SelfAttention(Holder):
    def forward(self, x):
        q, source = self.q(x), self.reduce(x)
        k, v = self.k(source).flatten(2), self.v(source).flatten(2)
        weights = (q.flatten(2).transpose(1, 2) @ k).softmax(-1)
        return self.o((v @ weights.transpose(1, 2)).unflatten(2, q.shape[2:]))


@pytest.mark.parametrize(
    ("strided", "title"), [("q", "Self-attention"), ("reduce", "Spatial-reduction self-attention")]
)
def test_only_fewer_keys_are_a_spatial_reduction(strided, title):
    layers = {name: nn.Conv2d(8, 8, 1) for name in "qkvo"}
    attention = SelfAttention(**{**layers, "reduce": nn.Identity(), strided: nn.Conv2d(8, 8, 2, 2)})
    view = figure(nn.Sequential(*(Residual() for _ in range(12)), attention, conv()))
    assert title in [frame.title for frame in view.frames]


class TimeBlock(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.time, self.first, self.second = nn.Linear(4, 8), conv(kernel=kernel), conv()

    def forward(self, x, t):
        shift = self.time(t)[:, :, None, None]
        return x + self.second(self.first(x) + shift)


class Conditioned(Holder):
    def forward(self, x, t):
        for at, block in enumerate(self.layers):
            x = block(x, t)
            x = F.max_pool2d(x, 2) if at % 4 == 3 else x
        return x


def test_blocks_in_a_row_that_each_begin_with_one_condition_are_not_parallel():
    model = Conditioned(layers=nn.ModuleList(TimeBlock(3 + 2 * (at % 2)) for at in range(20)))
    view = figure(model, {"x": IMAGE, "t": "f32[batch, 4]"}, layout="insets")
    assert titles(view).count("(a) Time block × 4") == 5


class Modalities(Holder):
    def forward(self, a, b, c):
        means = torch.cat([layer(x) for layer, x in zip(self.means, (a, b, c))], 1)
        return means, torch.cat([layer(x) for layer, x in zip(self.spreads, (a, b, c))], 1)


def test_several_inputs_are_no_levels():
    widths = {"a": 3, "b": 5, "c": 7}
    means, spreads = (nn.ModuleList(nn.Linear(n, 2 * n) for n in widths.values()) for _ in range(2))
    inputs = {name: f"f32[batch, {n}]" for name, n in widths.items()}
    view = figure(Modalities(means=means, spreads=spreads), inputs)
    assert titles(view).count("Linear") == 6 and "level" not in words(view)


class Dilated(Holder):
    def forward(self, x):
        for spread, mix in zip(self.spread, self.mix):
            x = x + mix(F.relu(spread(x)))
        return x


@pytest.mark.parametrize(("rates", "said"), [((5, 3, 1), "5, 3, 1"), ((1, 2, 1), "1, 2, 1")])
def test_three_dilations_are_listed_in_their_order(rates, said):
    spread = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=rate, dilation=rate) for rate in rates)
    view = figure(Dilated(spread=spread, mix=nn.ModuleList(nn.Conv2d(8, 8, 1) for _ in rates)))
    assert [frame.detail for frame in view.frames] == [f"dilation {said}"]


class Unit(Holder):
    def forward(self, x):
        return x + self.layers[1](F.gelu(self.layers[0](x)))


class Bypassed(Holder):
    def forward(self, x):
        h = x
        for unit, norm in zip(self.units[:-1], self.norms):
            h = F.relu(norm(unit(h)))
        return h + self.norms[-1](self.units[-1](x if self.from_the_input else h))


def bypassed(from_the_input):
    units = nn.ModuleList(Unit(layers=linears(2)) for _ in range(6))
    norms = nn.ModuleList(nn.LayerNorm(8) for _ in units)
    return figure(Bypassed(units=units, norms=norms, from_the_input=from_the_input), TOKENS)


def test_a_copy_beside_a_repeat_is_not_its_last():
    view = bypassed(from_the_input=True)
    assert {each.copies for each in (*view.boxes, *view.frames)} == {1, 5}
    assert sum(link.source == "x" for link in view.links) == 2


def test_a_sum_of_two_values_from_one_box_stays():
    assert "add" in [box.id for box in bypassed(from_the_input=False).boxes]


class Towers(Holder):
    def forward(self, x):
        return self.out(torch.cat([tower(x) for tower in (self.tower1, self.tower2, self.tower3)], 1))


class Stages(Holder):
    def forward(self, x):
        return self.out(self.tower3(self.tower2(self.tower1(x))))


@pytest.mark.parametrize(("kind", "width", "title"), [(Towers, 24, "Tower"), (Stages, 8, "Stage {}")])
def test_only_containers_in_a_row_are_numbered_stages(kind, width, title):
    towers = {
        f"tower{n}": nn.Sequential(conv(kernel=2 * n + 1, stride=2), Residual(), conv(), Residual(), conv())
        for n in (1, 2, 3)
    }
    view = figure(kind(**towers, out=conv(width)), depth=0)
    assert titles(view)[1:4] == [title.format(n) for n in (1, 2, 3)]


def test_the_channels_of_an_image_without_a_batch_are_kept():
    view = figure(nn.Sequential(nn.Conv2d(4, 4, 3, 2), nn.Conv2d(4, 6, 3)), "f32[4, 32, 32]")
    assert "4×15×15" in words(view)


def test_a_channel_of_a_signal_is_no_token():
    class Picks(Holder):
        def forward(self, x):
            return self.out(self.conv(x)[:, -1])

    view = figure(Picks(conv=nn.Conv1d(8, 4, 3), out=nn.Linear(18, 2)), "f32[batch, 8, 20]")
    assert "Select" in titles(view) and "token" not in words(view)


class OverNodes(Holder):
    """Attention with one head, along the third axis of (batch, time, nodes, features)."""

    def __init__(self):
        super().__init__(q=nn.Linear(8, 8), k=nn.Linear(8, 8), v=nn.Linear(8, 8), out=nn.Linear(8, 8))

    def forward(self, x):
        return self.out((self.q(x) @ self.k(x).transpose(-1, -2)).softmax(-1) @ self.v(x))


def test_an_axis_of_the_data_is_no_count_of_heads():
    view = figure(nn.Sequential(nn.Linear(8, 8), OverNodes()), "f32[batch, 12, 5, 8]", depth=0)
    assert "Self-attention" in titles(view) and "heads" not in words(view)


def test_a_repeat_of_three_unlike_blocks_counts_its_copies_and_lists_them_in_order():
    kinds = [type(name, (Residual,), {}) for name in ("Gather", "Mixer", "Spread")]

    class Row(Holder):
        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    blocks = nn.ModuleList(kind(scale) for _ in range(4) for kind, scale in zip(kinds, (1, 0.5, 0.2)))
    view = figure(Row(blocks=blocks), depth=0)
    assert "× 4" in words(view) and "× 12" not in words(view) and "Gather · Mixer · Spread" in words(view)


class Scores(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, q, k, v):
        return (q @ k.mT * self.scale).softmax(-1) @ v


class Projected(Holder):
    def forward(self, x):
        return self.core(*(layer(x) for layer in self.layers))


def test_attention_that_is_handed_three_projections_of_one_value_is_not_cross():
    said = " ".join(titles(figure(Projected(core=Scores(), layers=linears(3)), TOKENS, depth=0)))
    assert "Self-attention" in said and "Cross" not in said


class PixelNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-8)


class Mapped(Holder):
    def forward(self, x):
        return self.out(self.mapping(x))


def test_the_product_in_a_norm_is_no_gate():
    mapping = nn.Sequential(PixelNorm(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    assert "Mapping MLP" in titles(figure(Mapped(mapping=mapping, out=nn.Linear(8, 2)), TOKENS, depth=0))


def test_a_resize_by_two_factors_gives_neither():
    assert "Upsample" in titles(figure(nn.Sequential(conv(), nn.Upsample((64, 128)))))


class Linearly(Holder):
    def forward(self, x):
        q, k, v = (layer(x) for layer in self.layers)
        return q.relu() @ (k.relu().mT @ v) if self.keys_first else (q.relu() @ k.relu().mT) @ v


@pytest.mark.parametrize("keys_first", [True, False])
def test_attention_is_linear_only_if_it_sums_over_the_tokens_first(keys_first):
    attention = type("Attention", (Linearly,), {})(layers=linears(3), keys_first=keys_first)
    view = figure(nn.Sequential(attention, nn.Linear(8, 2)), TOKENS, depth=0)
    assert ("Linear attention" in titles(view)) == keys_first


class Sampled(Holder):
    def forward(self, x):
        h = self.layer(x)
        return (self.factor * h[..., :4]).exp() * (h[..., :4] + h[..., 4:])


@pytest.mark.parametrize(("factor", "title"), [(0.5, "exp(x / 2)"), (0.3, "Exp")])
def test_the_exponential_of_a_half_says_so(factor, title):
    assert title in titles(figure(Sampled(layer=nn.Linear(8, 8), factor=factor), TOKENS))


class Directions(Holder):
    def forward(self, x):
        h = self.rnn(x)[0]
        return h[..., :4] + h[..., 4:]


def test_a_sum_of_two_halves_is_no_residual():
    assert "Add the two halves" in titles(figure(Directions(rnn=nn.GRU(8, 4, bidirectional=True)), TOKENS))


class MaskedLayerNorm(Holder):
    def forward(self, x, other):
        return self.norm(x) * other + (other.tanh() if self.shifts else x)


class Normed(Holder):
    def forward(self, x, other):
        return self.layers[1](self.norm(self.layers[0](x), other))


@pytest.mark.parametrize("shifts", [True, False])
def test_a_norm_is_adaptive_only_if_a_second_value_scales_and_shifts_it(shifts):
    net = Normed(norm=MaskedLayerNorm(norm=nn.LayerNorm(8), shifts=shifts), layers=linears(2))
    assert ("Adaptive LayerNorm" in titles(figure(net, {"x": TOKENS, "other": TOKENS}))) == shifts


class SampledAttention(Holder):
    def forward(self, x):
        weights = self.layers[0](x).unflatten(-1, (2, 4)).softmax(-1)
        values = self.layers[1](x).unflatten(-1, (2, 4))
        return self.layers[2]((weights * values).flatten(2))


def test_tokens_that_come_before_the_heads_are_not_counted_as_heads():
    report = mv.check(SampledAttention(layers=linears(3)), TOKENS, witness=False)._report
    assert heads_of(report.nodes["softmax"], report) == 2


class Differences(Holder):
    def forward(self, x):
        h = self.layer(x)
        return h[:, 1:] - h[:, :-1]


def test_a_difference_of_two_pieces_of_one_value_has_no_constant():
    assert "constant" not in asides(figure(Differences(layer=nn.Linear(8, 8)), TOKENS), "Subtract")[0]


def test_a_convolution_into_patches_is_no_position_embedding():
    class Patches(Holder):
        def forward(self, x):
            return self.pos_embed(x)

    assert "patch embedding" in asides(figure(Patches(pos_embed=nn.Conv2d(8, 8, 4, 4))), "conv")[0]


class Projecting(Holder):
    def forward(self, x):
        return self.shortcut(x) + 0.2 * self.body(x)


def test_the_scale_of_a_branch_is_shown_beside_a_projection_too():
    assert "× 0.2" in titles(figure(Projecting(shortcut=nn.Conv2d(8, 4, 1), body=conv(8, 4))))
