"""Help speaks in the terms that the model's author used."""

import re

import pytest

from modelviz import ModelvizError
from support import findings, need_module, report_of, report_of_text

HEADS = """
vars: {{many: 5}}
inputs:
  x: f32[2, 7, 96]
blocks:
  mix: {{vars: {{heads: 1}}, layers: [{{name: attend, op: attention, heads: {inner}}}]}}
layers:
  - {{name: mix, op: mix, heads: {outer}}}
"""


@pytest.mark.parametrize(
    ("inner", "outer", "rest"),
    [
        ("5", "1", ""),
        ("heads", "5", "; it now comes from the var heads, on line 7"),
        ("heads", "many", "; it now comes from the var heads, on line 1"),
        ("many", "1", "; it now comes from the var many, on line 1"),
    ],
)
def test_help_names_the_var_behind_an_option(inner, outer, rest):
    (found,) = report_of_text(HEADS.format(inner=inner, outer=outer)).diagnostics
    assert found.help == f"set heads: 4 on mix/attend{rest}"


def test_a_size_conditions_help_covers_every_name_and_works():
    text = """
        inputs:
          x: f32[1, {}, {}, 3]
        layers:
          - {{op: max_pool, kernel_size: 2}}
          - {{name: up, op: conv_transpose, filters: 3, kernel_size: 2, strides: 2}}
          - {{op: add, inputs: [x, up]}}
    """
    (found,) = report_of_text(text.format("n", "w")).diagnostics
    assert found.help.startswith("declare n as 2*m and w as 2*k ")
    assert findings(report_of_text(text.format("2*m", "2*k"))) == []


def test_a_module_is_told_to_detach():
    nn = need_module("torch").nn

    class Best(nn.Linear):
        def forward(self, x):
            return super().forward(x).argmax(-1).float()

    (found,) = report_of(nn.Sequential(Best(4, 4)), {"input": "f32[2, 4]"}).diagnostics
    assert (found.code, found.help.rpartition(" ")[2]) == ("no-gradient", ".detach()")


SEQUENCE = 'x: "f32[batch, seq, 64]"'
IMAGE = 'x: "f32[batch, 16, 8, 8]"'


def torch_model(inputs, *layers):
    return report_of_text(f"framework: torch\ninputs: {{{inputs}}}\nlayers: [{', '.join(layers)}]")


@pytest.mark.parametrize(
    ("inputs", "layers", "help"),
    [
        (
            IMAGE,
            "{name: c, op: conv, filters: 12}, {name: y, op: concatenate, inputs: [x, c]}",
            "set axis: 1 on y",
        ),
        (
            IMAGE,
            "{name: c, op: conv, filters: 12}, {op: concatenate, inputs: [x, c], axis: 2}",
            "set filters: 16 on c",
        ),
        (
            IMAGE,
            "global_avg_pool, {name: gate, op: sigmoid}, {op: multiply, inputs: [x, gate]}",
            "put {op: reshape, shape: [batch, 16, 1, 1]} between gate and",
        ),
        (SEQUENCE, "{op: attention, heads: 4, inputs: [x, x, x]}", "drop the third"),
        (
            f'{SEQUENCE}, m: "bool[batch, seq]"',
            "{op: attention, heads: 4}",
            "the second input is the context",
        ),
        (SEQUENCE, "{op: attention, heads: 4, mask: x}", "mask is an input"),
        (
            SEQUENCE,
            "{name: p, op: param, shape: [512, 64]}, {op: add, inputs: [x, p]}",
            "put {op: slice_along_axis, start_index: 0, len: seq, axis: 0} between p and",
        ),
        (SEQUENCE, '{op: gru, units: 8}, {op: dense, units: 2, expect: "f32[batch, 2]"}', "gru_0.hidden"),
        (SEQUENCE, "{op: lstm, units: 8, num_layers: 2}", "stack layers with repeat"),
    ],
)
def test_help_for_what_newcomers_write(inputs, layers, help):
    (found,) = torch_model(inputs, layers).diagnostics
    assert help in found.help


def test_help_never_makes_weights_depend_on_a_length():
    dense = '{op: dense, units: 2, expect: "f32[batch, 2]"}'
    assert "put {op: flatten}" in torch_model(IMAGE, dense).diagnostics[0].help
    assert "put {op: flatten}" not in torch_model(SEQUENCE, dense).diagnostics[0].help


def test_a_wrong_number_of_inputs_cuts_no_gradient():
    attend = "{op: attention, heads: 4, inputs: [x, x, dense_0, dense_0, x], repeat: 3}"
    assert findings(torch_model(SEQUENCE, "{op: dense, units: 64}", attend)) == [
        ("input-count", "attention_0/0")
    ]


def test_free_weights_are_noted_once_unless_an_option_uses_the_name():
    assert findings(torch_model(SEQUENCE, "batch_norm", "batch_norm")) == [("free-weights", "batch_norm_0")]
    assert findings(torch_model('x: "f32[batch, d]"', "layer_norm", "{op: dense, units: 4*d}")) == []


def test_the_input_that_a_module_is_offered_fits_its_first_layer():
    nn = need_module("torch").nn
    for layer in nn.Embedding(9, 4), nn.Conv1d(5, 4, 3), nn.Conv2d(3, 4, 3), nn.Linear(7, 4), nn.ReLU():
        module = type("Net", (nn.Module,), {"forward": lambda self, x, pad_mask=None: self.layer(x)})()
        module.layer = layer
        with pytest.raises(ModelvizError) as refusal:
            report_of(module, {"pad_mask": "bool[2]"})
        name, template = re.search(r'--input "(\w+)=(.*?)"', str(refusal.value)).groups()
        assert findings(report_of(nn.Sequential(layer), {name: template})) == []
