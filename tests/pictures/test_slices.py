"""A slice or a reshape gets a name only where that is true."""

import pytest
from pictures.test_designs import IMAGE, TOKENS, conv, figure, titles
from pictures.test_flow import model
from pictures.test_lookalikes import linears

torch = pytest.importorskip("torch")
nn = torch.nn

SIGNAL = "f32[batch, 8, 32]"


def overlapping(self, x):
    h = self.first(x)
    return h[..., :4].relu() + h[..., 2:6].tanh()


def in_turns(self, x):
    h = self.first(x)
    return h[..., 0::2].relu() + h[..., 1::2].tanh()


def unequal(self, x):
    h = self.first(x)
    return h[..., :7] + h[..., 7:]


def strided(self, x):
    return self.image(x[:, :, ::2, ::2])


def regrouped(self, x):
    return self.wide(self.signal(x).reshape(len(x), 4, 64))


def repeated(self, x):
    return self.signal(x).repeat_interleave(2, 1).relu()


def one_token_for_all(self, x):
    h = self.first(x)
    return torch.stack([layer(h[:, 0]) for layer in self.layers])


def averaged(self, x):
    return self.first(x).mean(0)


@pytest.mark.parametrize(
    ("forward", "inputs", "start", "is_shown"),
    [
        (overlapping, TOKENS, "Split", False),
        (in_turns, TOKENS, "Split", True),
        (unequal, TOKENS, "Add the two", False),
        (strided, IMAGE, "Crop", False),
        (regrouped, SIGNAL, "Stack", False),
        (repeated, SIGNAL, "Repeat", False),
        (one_token_for_all, "f32[batch, 3, 8]", "Select first token", True),
        (averaged, "f32[1, 8]", "Mean", True),
    ],
)
def test_a_title_needs_more_than_the_right_sizes(forward, inputs, start, is_shown):
    convs = {"image": conv(), "signal": nn.Conv1d(8, 8, 1), "wide": nn.Conv1d(4, 8, 1)}
    view = figure(model(forward, first=nn.Linear(8, 8), layers=linears(3), **convs), inputs)
    assert any(title.startswith(start) for title in titles(view)) == is_shown


def misfit(self, x):
    h = self.first(x)
    left, right = h[..., :4], h[..., 4:]
    return self.fits(left) + self.too_wide(right)


def test_the_slice_that_an_error_comes_from_stays_a_slice():
    view = figure(
        model(misfit, first=nn.Linear(8, 8), fits=nn.Linear(4, 2), too_wide=nn.Linear(5, 2)), TOKENS
    )
    assert [box.title for box in view.boxes if box.cause] == ["Select"]


def with_returned_halves(self, x):
    h = self.layers[0](x)
    mean, logvar = h[..., :4], h[..., 4:]
    return self.decoder(mean), mean, logvar


def test_halves_that_are_also_returned_are_a_split():
    view = figure(model(with_returned_halves, layers=linears(1), decoder=nn.Linear(4, 8)), TOKENS)
    assert any(title.startswith(("Split", "Latent")) for title in titles(view))


def with_picked_parts(self, x):
    both = self.layers[0](x).unflatten(-1, (2, 4))
    shift, scale = both[:, :, 0], both[:, :, 1]
    return self.norm(x[..., :4]) * scale + shift


def test_picks_of_every_place_along_an_axis_are_a_split():
    view = figure(model(with_picked_parts, layers=linears(1), norm=nn.LayerNorm(4)), TOKENS)
    assert titles(view) == ["Input", "Adaptive LayerNorm", "Output"]
