"""What a figure calls things, and the residue of tracing that it leaves out."""

import pytest

from modelviz.render.picture.draw import Picture
from modelviz.render.picture.fold.words.classes import class_title
from modelviz.render.picture.view import Options
from support import need_module, report_of

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional

IMAGE = {"x": "f32[batch, 8, 16, 16]"}


def figure(model, inputs, **options):
    return Picture(report_of(model, inputs=inputs), Options(style="compact", **options)).view


def titles(items):
    return [each.title for each in items]


@pytest.mark.parametrize(
    ("kind", "model", "title"),
    [
        ("ABCNeoXMixer", "ABCNeoXForSpeech", "Mixer"),
        ("ABCNeoXLayer", "ABCNeoXForSpeech", "ABCNeoX layer"),
        ("ABCViTLayer", "ABCForDepth", "ViT layer"),
        ("BigStage", "Big", "Stage"),
        ("ResNetBottleNeckLayer", "Big", "ResNet bottleneck layer"),
        ("PreActResBlock", "Big", "Pre-activation residual block"),
        ("ResUNet", "Big", "Residual UNet"),
    ],
)
def test_a_class_loses_its_models_name_whole_or_not_at_all(kind, model, title):
    assert class_title(kind, model) == title


class Before(nn.Module):
    def __init__(self, padding=0):
        super().__init__()
        self.conv = nn.Conv1d(4, 4, 3, dilation=2, padding=padding)

    def forward(self, x):
        return self.conv(F.pad(x, (4 - 2 * self.conv.padding[0], 0)))


class After(Before):
    def forward(self, x):
        return self.conv(F.pad(x, (0, 4)))


@pytest.mark.parametrize(
    ("model", "title"), [(Before(), "1D causal conv"), (Before(padding=1), "1D conv"), (After(), "1D conv")]
)
def test_a_convolution_is_causal_only_if_it_sees_no_later_step(model, title):
    assert title in titles(figure(model, {"x": "f32[batch, 4, time]"}).boxes)


class Siamese(nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis, self.conv = axis, nn.Conv2d(8, 8, 1)

    def forward(self, left, right):
        one, other = self.conv(torch.cat([left, right], self.axis)).chunk(2, self.axis)
        return one * other


@pytest.mark.parametrize(("axis", "shown"), [(0, set()), (2, {"Concat", "Split"})])
def test_a_join_and_its_split_are_left_out_only_along_the_batch(axis, shown):
    view = figure(Siamese(axis), dict.fromkeys(["left", "right"], "f32[2, 8, 4, 4]"))
    assert {"Concat", "Split"}.intersection(titles(view.boxes)) == shown


class Biased(nn.Module):
    def __init__(self, *shape):
        super().__init__()
        self.head = nn.Linear(8, 4)
        self.register_buffer("offset", torch.ones(shape))

    def forward(self, x):
        return (self.head(x) + self.offset.to(x.device)).tanh()


@pytest.mark.parametrize(("shape", "is_shown"), [((1, 4), False), ((5, 4), True)])
def test_a_constant_bias_is_part_of_its_linear_layer(shape, is_shown):
    assert ("Add offset" in titles(figure(Biased(*shape), {"x": "f32[batch, 5, 8]"}).boxes)) == is_shown


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Conv2d(8, 4, 3, padding=1)
        self.branch2 = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.Conv2d(8, 4, 1))

    def forward(self, x):
        return x + torch.cat([self.wide(x), self.branch2(x)], 1)


def test_a_bare_block_is_called_by_its_structure_and_a_pooling_path_has_no_frame():
    view = figure(nn.Sequential(Block(), Block(), Block()), {"input": IMAGE["x"]}, depth=3)
    assert titles(view.frames) == ["Residual block × 3"]


class NormAct(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.act = nn.Parameter(torch.ones(8)), nn.SiLU()

    def forward(self, x):
        return self.act(F.group_norm(x, 2, self.weight))


class ConvNormAct(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(8, 8, kernel), NormAct()

    def forward(self, x):
        return self.bn(self.conv(x))


def test_a_convolution_is_one_box_with_a_module_that_holds_its_norm_and_activation():
    view = figure(nn.Sequential(ConvNormAct(3), ConvNormAct(1)), {"input": IMAGE["x"]})
    assert not view.frames and titles(view.boxes)[1:3] == ["3×3 conv", "1×1 conv"]
    assert view.boxes[1].aside.startswith("GN, SiLU")


class Denoiser(nn.Module):
    def forward(self, sample, timestep, pixel_values):
        return sample * timestep[:, None, None, None] + pixel_values


def test_conventional_inputs_are_in_a_readers_words():
    inputs = {"sample": IMAGE["x"], "timestep": "f32[batch]", "pixel_values": IMAGE["x"]}
    boxes = figure(Denoiser(), inputs).boxes
    assert titles(box for box in boxes if box.is_input) == ["Noisy input", "Timestep", "Image"]


@pytest.mark.slow
def test_a_layer_that_reads_only_a_shape_has_no_edge_from_the_tokens():
    transformers = need_module("transformers")
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 32}
    encoder = transformers.BartModel(transformers.BartConfig(**sizes)).get_encoder()
    view = figure(encoder, {"input_ids": "i64[batch, seq]"})
    (positions,) = (box for box in view.boxes if box.title == "Position embedding")
    assert all(link.target != positions.id for link in view.links)
    assert not any(title.startswith("Select") for title in titles(view.boxes))
