"""The ways to name a model: importable names, calls, methods and folders."""

import json
import re
from pathlib import Path

import pytest

import modelviz as mv
from support import cli, need_module

need_module("torch")

NET = """
    from dataclasses import dataclass
    import torch
    from torch import nn

    @dataclass
    class Cfg:
        width: int = 8

    class Net(nn.Module):
        def __init__(self, cfg: Cfg, act=nn.ReLU, latent=3):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(8, cfg.width), act())
            self.decoder = nn.Linear(latent, 5)

        def forward(self, x):
            return self.encoder(x)

        @torch.no_grad()
        def decode(self, x):
            return self.decoder(x)

        def twice(self, x):
            return torch.cat([self(x), self(x)], 1)

        @classmethod
        def small(cls, width=2):
            return cls(Cfg(width))

    class Plain(Net):
        def __init__(self, latent=3):
            super().__init__(Cfg(), latent=latent)

    class Broken(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.head = nn.Linear(widht, 2)
"""


@pytest.mark.parametrize(
    ("name", "vars", "output"),
    [
        ("net.py:Net(Cfg(width=4))", {}, "f32[batch, 4]"),
        ("net.py:Net(Cfg(4), act=nn.GELU)", {}, "f32[batch, 4]"),
        ("net.py:Net(Cfg(sum(n for n in (1, 2))), act=lambda: nn.GLU(0) and nn.Tanh())", {}, "f32[batch, 3]"),
        ("net.py:Net(Cfg(), latent=7).decode", {}, "f32[batch, 5]"),
        ("net.py:Net(Cfg()).decode", {"latent": "6"}, "f32[batch, 5]"),
        ("net.py:Net(Cfg(6)).encoder", {}, "f32[batch, 6]"),
        ("net.py:Net.small", {"width": "9"}, "f32[batch, 9]"),
        ("net.py:Plain.twice", {}, "f32[batch, 16]"),
        ("net.py:Plain.decoder", {}, "f32[batch, 5]"),
        ("net:Plain", {}, "f32[batch, 8]"),
        ("pack.inner:Net(Cfg(2))", {}, "f32[batch, 2]"),
        ("torch.nn:Linear(3, 4)", {}, "f32[batch, 4]"),
        ("torch:nn.Linear", {"in_features": "3", "out_features": "2"}, "f32[batch, 2]"),
    ],
)
def test_a_name_a_call_or_a_method(write, name, vars, output):
    write("net.py", NET), write("pack/inner.py", NET), write("pack/__init__.py", "")
    report = mv.check(name, vars=vars)
    assert [d.code for d in report.diagnostics if d.code != "unused"] == ["guessed-input"]
    assert report.ok and list(report.outputs.values()) == [output]


@pytest.mark.parametrize(
    ("name", "vars", "words"),
    [
        ("net.py:Net", {}, 'as in "net.py:Net(cfg=Cfg(...))"'),
        ("net.py:Net", {"cfg": "Cfg(width=4)"}, 'as in "net.py:Net(cfg=Cfg(width=4))"'),
        ("net.py:Net(Cfg())", {"act": "nn.GELU"}, "--set gave act as text"),
        ("net.py:Net(Cgf())", {}, "did you mean 'Cfg'"),
        ("net.py:Net(Cfg(wdth=1))", {}, "unexpected keyword argument 'wdth'"),
        ("net.py:Net(Cfg(", {}, "is not Python"),
        ("net.py:Plain.decod", {}, "did you mean 'decode'"),
        ("net.py:Cfg()", {}, "gives a Cfg, not a model"),
        ("torch.nn:Linaer", {}, "did you mean 'Linear'"),
        ("torch.nn:Linear(-1, 2)", {}, "can't build"),
        ("absent.models:Net", {}, "finds no module 'absent'"),
        ("some-org/some-model", {}, "write hf:some-org/some-model"),
    ],
)
def test_a_wrong_name_is_no_fault_of_the_model(write, name, vars, words):
    write("net.py", NET)
    with pytest.raises(mv.ModelvizError, match=re.escape(words)):
        mv.check(name, vars=vars)


@pytest.mark.parametrize("name", ["net.py:Broken(4)", "net:Broken(4)"])
def test_a_constructor_that_raises_is_a_fault_of_the_model(write, name):
    write("net.py", NET)
    [found] = mv.check(name).diagnostics
    assert (found.code, Path(found.file).name, found.help) == ("python", "net.py", "did you mean 'width'?")


def test_an_existing_path_wins(write):
    for name in "hf:net.yaml", "torch.nn:Identity.yaml":
        write(name, "inputs:\n  x: f32[4]\nlayers: [relu]")
        assert list(mv.check(name).outputs.values()) == ["f32[4]"]


def test_an_imported_script_is_stopped_before_it_trains(write):
    write(
        "train.py",
        """
        import torch
        model = torch.nn.Linear(4, 2)
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.ones(4)).sum().backward()
        """,
    )
    assert [d.code for d in mv.check("train:model", "f32[3, 4]").diagnostics] == ["stopped"]


@pytest.mark.slow
def test_every_command_takes_the_new_names(write, monkeypatch):
    write("net.py", NET)
    write("docs/page.md", "<!-- modelviz 'torch.nn:Linear(3, 4)' -->\n<!-- /modelviz -->\n")
    write("README.md", "<!-- modelviz 'net.py:Net(Cfg(4))' -->\n<!-- /modelviz -->\n")
    write(
        "pyproject.toml",
        """
        [tool.modelviz]
        models = ["net:Plain", { path = "net.py:Net(Cfg(8/2 > 1 and 4)).decode", inputs = { x = "f32[1, 3]" } }]
        """,
    )
    assert cli("render", "torch.nn:Linear(3, 4)").exit_code == 0 and Path("Linear.svg").exists()
    assert "f32[batch, 4]" in cli("summary", "net:Net(Cfg(4))").stdout
    assert cli("diff", "net:Net(Cfg(4))", "net:Net(Cfg(5))", "-o", "Linear.svg").exit_code == 0
    assert cli("embed", "docs/page.md", "README.md").exit_code == 0
    assert len([*Path("docs").glob("Linear-*.svg"), *Path().glob("net-Net-*.svg")]) == 2
    for folder in ".", "docs":
        monkeypatch.chdir(folder)
        result = cli("check", "--format", "json")
        assert (result.exit_code, len(json.loads(result.stdout)["models"])) == (0, 2)


@pytest.mark.slow
def test_a_folder_stands_for_its_config_if_it_has_no_other_model(write):
    need_module("transformers")
    write("bert/config.json", json.dumps({"model_type": "bert", "num_hidden_layers": 1}))
    write("bert/tokenizer.json", "{}")

    def names(path):
        return [each["name"] for each in json.loads(cli("check", path, "--format", "json").stdout)["models"]]

    assert names("bert") == ["BertModel"]
    assert cli("render", "bert/").exit_code == 0 and Path("bert/config.svg").exists()
    assert "such as bert/config.json" in cli("summary", ".").stderr
    write("bert/own.yaml", "inputs:\n  x: f32[4]\nlayers: [relu]")
    assert names("bert") == ["own"]


def test_a_package_that_fails_to_import_may_leave_a_namespace_behind(write):
    write("optional/__init__.py", "import optional.parts.one\nraise ImportError")
    write("optional/parts/one.py", "")
    source = """
        import modelviz as mv
        try:
            import optional
        except ImportError:
            pass
        model = mv.Model(mv.Dense(2)(mv.Input("x", "f32[4, 8]")))
    """
    assert cli("check", write("net.py", source)).exit_code == 0
