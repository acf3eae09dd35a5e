"""A figure leaves out what only marks the padding of a batch, and nothing else."""

import pytest
from pictures.test_designs import TOKENS, figure, titles
from pictures.test_flow import labels, model
from pictures.test_lookalikes import linears

torch = pytest.importorskip("torch")
nn = torch.nn


def masked(self, x, padding_mask):
    return self.layers[1](self.layers[0](x).masked_fill(padding_mask[..., None], 0))


def averaged(self, x, padding_mask):
    kept = (~padding_mask[..., None]).float()
    return self.layers[1]((self.layers[0](x) * kept).sum(1) / kept.sum(1))


def as_a_feature(self, x, padding_mask):
    return self.layers[1](self.layers[0](torch.cat([x[..., 1:], padding_mask[..., None].float()], -1)))


@pytest.mark.parametrize(("forward", "is_drawn"), [(masked, False), (averaged, True), (as_a_feature, True)])
def test_a_padding_mask_is_drawn_only_if_it_is_also_data(forward, is_drawn):
    view = figure(model(forward, layers=linears(2)), {"x": TOKENS, "padding_mask": "bool[batch, 16]"})
    assert ("Padding mask" in titles(view)) == is_drawn and "Masked fill" not in titles(view)


def with_a_hole(self, x, mask):
    return self.layers[1](self.layers[0](x) * mask[..., None])


def test_a_mask_of_another_kind_is_drawn():
    assert "Mask" in titles(
        figure(model(with_a_hole, layers=linears(2)), {"x": TOKENS, "mask": "f32[batch, 16]"})
    )


def packed(self, x, lengths):
    sequence = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True)
    outputs, state = self.gru(sequence)
    outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)
    return self.layers[0](outputs) + self.layers[1](state[0])[:, None]


def test_a_packed_sequence_is_drawn_as_a_plain_one():
    view = figure(model(packed, gru=nn.GRU(8, 8), layers=linears(2)), {"x": TOKENS, "lengths": "i64[batch]"})
    assert labels(view) == ["outputs", "state"]
    assert titles(view) == ["Input", "GRU", "Linear", "Linear", "+", "Output"]
