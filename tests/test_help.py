"""Help speaks in the terms that the model's author used."""

import pytest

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
