"""The wires and joins of a figure say where each value really goes."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from pictures.test_designs import TOKENS, Residual, asides, conv, figure, titles
from pictures.test_lookalikes import Holder, linears

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.fold.words.classes import class_title
from modelviz.render.picture.fold.words.differences import for_a_block, in_a_figure
from modelviz.render.picture.fold.words.names import as_title
from modelviz.render.picture.view import Options

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def model(forward, **members):
    return type("Net", (Holder,), {"forward": forward})(**members)


def labels(view):
    return sorted(link.label for link in view.links if link.label)


def halves(self, x):
    h = self.layers[0](x)
    mean, spread = h[..., :4], h[..., 4:]
    return self.first(mean) + self.second(spread)


def one_half_twice(self, x):
    h = self.layers[0](x)
    return self.first(h[..., :4]) + self.second(h[..., :4])


@pytest.mark.parametrize("style", ["compact", "detailed"])
@pytest.mark.parametrize(("forward", "parts"), [(halves, ["mean", "spread"]), (one_half_twice, [])])
def test_slices_that_cover_a_value_are_a_split(forward, parts, style):
    net = model(forward, layers=linears(1), first=nn.Linear(4, 2), second=nn.Linear(4, 2))
    view = Picture(mv.check(net, TOKENS, witness=False)._report, Options(style=style)).view
    assert labels(view) == parts
    assert any(box.title.lower() == "split" for box in view.boxes) == bool(parts)


def with_coordinates(self, x):
    coords = self.grid.expand(len(x), -1, -1, -1)
    return self.conv(torch.cat([x, coords], 1))


def test_a_join_with_a_constant_names_it():
    net = model(with_coordinates, conv=conv(10))
    net.register_buffer("grid", torch.zeros(1, 2, 32, 32))
    assert "Concat coordinates" in titles(figure(net))


def over_a_fixed_graph(self, x):
    return self.layers[1](torch.eye(16) @ self.layers[0](x))


def test_a_product_with_a_constant_says_so():
    assert "MatMul by a constant" in titles(figure(model(over_a_fixed_graph, layers=linears(2)), TOKENS))


def larger_of_two(self, x):
    return torch.max(self.layers[0](x), self.layers[1](x))


def test_the_larger_of_two_values_is_no_pool():
    assert "Maximum" in titles(figure(model(larger_of_two, layers=linears(2)), TOKENS))


def judged(self, z, real):
    fake = self.generator(z)
    return self.critic(fake), self.critic(real)


def test_the_outputs_of_one_module_are_named_after_what_it_took():
    net = model(judged, generator=nn.Sequential(*linears(2)), critic=nn.Sequential(*linears(2)))
    view = figure(net, {"z": TOKENS, "real": TOKENS})
    assert [box.title for box in view.boxes if box.output] == ["Output for fake", "Output for real"]


def stacked_frames(self, x):
    return self.second(self.first(x).reshape(-1, 8, 16))


def repeated_steps(self, x):
    return self.second(self.first(x).repeat_interleave(2, dim=1))


def last_token(self, x):
    return self.second(self.first(x)[:, [-1], :])


@pytest.mark.parametrize(
    ("forward", "width", "title"),
    [
        (stacked_frames, 16, "Stack 2 steps"),
        (repeated_steps, 8, "Repeat each step 2 times"),
        (last_token, 8, "Select last token"),
    ],
)
def test_a_change_of_length_has_a_box(forward, width, title):
    assert title in titles(figure(model(forward, first=nn.Linear(8, 8), second=nn.Linear(width, 2)), TOKENS))


def low_modes(self, x):
    return self.second(self.first(x)[:, :, :4, :4])


def test_a_layer_that_takes_a_corner_of_an_image_is_shown_to():
    assert "Crop" in titles(figure(model(low_modes, first=conv(), second=conv())))


def there_and_back(self, x):
    x = self.layers[0](self.norm(x))
    return self.layers[1](self.time(x.transpose(1, 2)).transpose(1, 2))


def test_a_layer_after_the_axes_are_turned_back_mixes_no_tokens():
    net = model(there_and_back, norm=nn.LayerNorm(8), layers=linears(2), time=nn.Linear(16, 16))
    assert ["across tokens" in each for each in asides(figure(net, TOKENS), "Linear")] == [False, True, False]


class Normalize(nn.Module):
    def forward(self, x, undo=False):
        if undo:
            return x * self.spread + self.centre
        self.centre, self.spread = x.mean(1, keepdim=True), (x.var(1, keepdim=True) + 1).sqrt()
        return (x - self.centre) / self.spread


def normalized(self, x):
    return self.layers[2](self.norm(self.layers[1](self.norm(self.layers[0](x))), undo=True))


def test_a_norm_that_is_called_to_undo_itself_says_so():
    said = " ".join(titles(figure(model(normalized, norm=Normalize(), layers=linears(3)), TOKENS)))
    assert (said.count("Normalize"), said.count("Restore mean and scale")) == (1, 1)


class LayerNorm(nn.Module):
    def __init__(self, centres):
        super().__init__()
        self.weight, self.centres = nn.Parameter(torch.ones(8)), centres

    def forward(self, x):
        x = x - x.mean(-1, keepdim=True) if self.centres else x
        return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


@pytest.mark.parametrize(("centres", "title"), [(True, "LayerNorm"), (False, "RMSNorm")])
def test_a_norm_is_called_after_what_it_computes(centres, title):
    assert title in titles(figure(nn.Sequential(LayerNorm(centres), nn.Linear(8, 2)), TOKENS))


class Valid(nn.Module):
    def __init__(self, dilation):
        super().__init__()
        self.conv, self.mix = nn.Conv1d(8, 8, 2, dilation=dilation), nn.Conv1d(8, 8, 1)

    def forward(self, x):
        y = self.mix(self.conv(x).relu())
        return y + x[..., -y.size(-1) :]


def test_dilated_blocks_without_padding_are_one_repeat():
    view = figure(nn.Sequential(*(Valid(2**at) for at in range(5))), "f32[batch, 8, 64]")
    assert [(frame.copies, frame.detail) for frame in view.frames] == [
        (5, "dilation 1 to 16 · the last gives 8×33")
    ]


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.norm = nn.ModuleList(Residual() for _ in range(12)), nn.GroupNorm(1, 8)

    def forward(self, x):
        taps = [x := block(x) for block in self.blocks]
        return [self.norm(each) for each in taps[-3:]]


def fused(self, x):
    first, second, third = self.backbone(x)
    return self.head(torch.cat([self.first(first), self.second(second), self.third(third)], 1))


def test_each_tap_of_a_closed_block_has_its_own_wire():
    sides = {name: conv(kernel=kernel) for name, kernel in (("first", 1), ("second", 3), ("third", 5))}
    view = figure(model(fused, backbone=Backbone(), head=conv(24), **sides), depth=0)
    assert labels(view) == ["level 1", "level 2", "level 3"]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.conv = nn.ConvTranspose2d(8, 8, 2, 2), conv()

    def forward(self, x, skip=None):
        x = self.conv(self.conv(self.up(x)))
        return x if skip is None else x + skip


def with_skips(self, x):
    skips = [x := down(x) for down in self.downs]
    for up, skip in zip(self.ups, [*skips[-2::-1], None]):
        x = up(x, skip)
    return x


def test_a_skip_that_the_last_block_lacks_does_not_hang_on_the_shapes():
    downs, ups = (nn.ModuleList(make() for _ in range(4)) for make in (lambda: conv(stride=2), Decoder))
    view = figure(model(with_skips, downs=downs, ups=ups), layout="insets")
    assert asides(view, "+") == ["not in the last block"]


def test_a_closed_block_in_an_inset_gives_no_kernel_that_only_some_have():
    note = for_a_block(["in 2 of 3 · or 3×3", "in 2 of 3"])
    assert in_a_figure("Side", ["5×5 depthwise, 1×1 pointwise"], note)[1][0] == "depthwise, 1×1 pointwise"


LIBRARY = """
import torch
from torch import nn

class First(nn.Module):
    def forward(self, values):
        return values[0]

class PlainLayerNorm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)

class Warp(nn.Module):
    grid = None

    def forward(self, x):
        if self.grid is None:
            self.grid = torch.arange(8.0) / 8
        return x * self.grid
"""


@pytest.fixture
def library():
    """Its layers are taken whole, since their code seems to be installed."""
    names = {}
    exec(compile(LIBRARY, str(Path(torch.__file__).parents[1] / "some_library.py"), "exec"), names)
    return SimpleNamespace(**names)


def picked(self, x):
    early = self.layers[0](x)
    return self.layers[2](self.pick([self.layers[1](early), early]))


def test_a_layer_that_picks_from_a_list_takes_no_wire_from_the_rest(library):
    view = figure(model(picked, layers=linears(3), pick=library.First()), TOKENS)
    assert "First" not in titles(view) and len(view.links) == len(view.boxes) - 1


def test_a_librarys_norm_is_called_after_what_it_computes(library):
    assert "RMSNorm" in titles(figure(nn.Sequential(library.PlainLayerNorm(), nn.Linear(8, 2)), TOKENS))


def warped(self, x):
    return self.warp(self.conv(self.warp(self.linear(self.warp(x)))))


def test_what_a_layer_caches_is_no_wire_to_its_later_calls(library):
    view = figure(
        model(warped, warp=library.Warp(), linear=nn.Linear(8, 8), conv=nn.Conv1d(16, 16, 1)), TOKENS
    )
    assert titles(view).count("Warp") == 3 and len(view.links) == len(view.boxes) - 1


class Local(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = linears(3)

    def forward(self, queries, keys):
        return (self.q(queries) @ self.k(keys).mT).softmax(-1) @ self.v(keys)


def within_a_window(self, x):
    x = self.first(x)
    return self.attention(x[:, :4], x[:, :6])


def test_attention_between_slices_of_one_sequence_is_self_attention():
    view = figure(model(within_a_window, first=nn.Linear(8, 8), attention=Local()), TOKENS, depth=0)
    assert "Local self-attention" in titles(view)


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("bpe_head", "BPE head"),
        ("char_a3_module", "Char A3 module"),
        ("segmenthead", "Segment head"),
        ("AFR", "AFR"),
    ],
)
def test_an_attributes_acronyms_and_words_are_told_apart(name, title):
    assert as_title(name) == title


@pytest.mark.parametrize(
    ("kind", "whole", "title"),
    [
        ("SEBasicBlock", "Net", "SE basic block"),
        ("GhostModuleV2", "Net", "Ghost module V2"),
        ("UnetrUpBlock", "SwinUNETR", "UNETR up block"),
        ("SwinTransformerBlock", "SwinIR", "Swin transformer block"),
        ("GINConv", "GIN", "GIN conv"),
        ("DVF2DDF", "Net", "DVF2DDF"),
    ],
)
def test_a_class_keeps_its_acronyms_and_its_family_where_the_rest_is_general(kind, whole, title):
    assert class_title(kind, whole) == title


class Fused(nn.Module):
    def __init__(self, shared):
        super().__init__()
        self.qkv, self.out, self.shared = nn.Linear(8, 8 + 4 * shared), nn.Linear(8, 8), shared

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (-1, 2)).transpose(1, 2).split([4, self.shared, self.shared], 1)
        k, v = (each.repeat_interleave(4 // self.shared, 1) for each in (k, v))
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


@pytest.mark.parametrize(("shared", "heads"), [(1, "4 query heads, 1 key-value"), (4, "4 heads")])
def test_keys_from_a_fused_projection_may_have_fewer_heads(shared, heads):
    assert asides(figure(nn.Sequential(Fused(shared), nn.Linear(8, 2)), TOKENS, depth=0), "attention") == [
        heads
    ]


def with_two_subtractions(self, x):
    gate = self.layers[0](x).sigmoid()
    return self.layers[1](x) * (gate - 1) + (1 - x)


def test_only_a_subtraction_from_one_is_called_so():
    assert titles(figure(model(with_two_subtractions, layers=linears(2)), TOKENS)).count("1 − x") == 1


def with_every_tap(self, x):
    taps = [x]
    for layer in self.layers:
        taps.append(layer(taps[-1]))
    return self.head(torch.cat(taps, 1))


@pytest.mark.parametrize("style", ["compact", "detailed"])
def test_a_join_with_fewer_arrows_than_values_counts_them(style):
    net = model(with_every_tap, layers=nn.ModuleList(Residual() for _ in range(5)), head=conv(48))
    report = mv.check(net, "f32[batch, 8, 32, 32]", witness=False)._report
    view = Picture(report, Options(style=style, depth=0)).view
    assert any("of 6 tensors" in (*box.aside.split(" · "), *box.details) for box in view.boxes)


def test_a_block_keeps_its_models_name_if_the_rest_is_a_plain_layer():
    assert class_title("SplineLinear", "Spline") == "Spline linear"
