"""`modelviz check .` finds a project's modules, builds them as it does, and never blames them for a guess."""

import json
import tomllib
from pathlib import Path

import pytest

from support import cli, need_module

need_module("torch")

START = "import torch\nfrom torch import nn\nimport torch.nn.functional as F\n"


def module(name, arguments, layers, inputs="x", result="self.layer(x)"):
    return f"""
class {name}(nn.Module):
    def __init__(self, {arguments}):
        super().__init__()
        self.layer = {layers}

    def forward(self, {inputs}):
        return {result}
"""


def checked(*arguments):
    result = cli("check", *(arguments or ["."]), "--format=json")
    report = json.loads(result.stdout)
    status = {f"{each['path']}:{each['name']}": each["status"] == "checked" for each in report["modules"]}
    found = [(d["code"], d["file"], d["line"]) for each in report["models"] for d in each["diagnostics"]]
    return (
        result.exit_code,
        status,
        found,
        {each["target"]: each.get("checked_with") for each in report["models"]},
    )


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


TWO = "nn.Sequential(nn.Linear(a, b), nn.ReLU(), nn.Linear({}, 2))"


def test_numbers_come_from_calls_flags_configs_and_the_readme(write):
    write("src/pack/__init__.py", "from .nets import *\nfrom .core import REGISTRY")
    write(
        "src/pack/core.py",
        "REGISTRY = {}\ndef register(key): return lambda cls: REGISTRY.setdefault(key, cls)",
    )
    nets = [module(name, "a, b", TWO.format("b")) for name in ("Called", "Told")]
    nets += ["\n@register('listed')" + module("Listed", "a, b", TWO.format("b"))]
    nets += [module("Flagged", "args", "nn.Linear(args.width, args.twice)")]
    write("src/pack/nets.py", START + "from .core import register\n" + "".join(nets))
    write("configs/a.yaml", "model: {type: listed, a: 5, b: 6}")
    write(
        "README.md",
        "```python\nfrom pack import Told\nimport torch\nm = Told(7, 8)\nm(torch.ones(3, 4, 7))\n```",
    )
    script = """
        import argparse, wandb_that_is_missing
        from pack.nets import Called
        SIZE = 9
        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--width", type=int, default=13)
            parser.add_argument("--data", required=True)
            args = parser.parse_args()
            args.twice = 2 * args.width
            Called(SIZE, b=args.width)
    """
    write("train.py", script)
    status, modules, found, models = checked()
    assert (status, set(modules.values()), found) == (0, {True}, [])
    assert models == {
        "src/pack/nets.py:Called(a=9, b=13)": "x=f32[2, 9]",
        "src/pack/nets.py:Told(a=7, b=8)": "x=f32[3, 4, 7]",
        "src/pack/nets.py:Listed(a=5, b=6)": "x=f32[2, 5]",
        "src/pack/nets.py:Flagged()": "args.width=13, args.twice=26, x=f32[2, 13]",
    }


def test_a_script_is_not_run_and_others_code_is_not_searched(write):
    net = START + module("Net", "", "nn.Linear(len(words), WIDTH)")
    script = """
import not_installed
WIDTH = 6
words = open("missing.txt").read().split()
while True: pass
"""
    write("train.py", script + net + "while True: Net()")
    write("clean.py", "while True: pass")
    write("old.py", "print 'two'")
    write(
        "kernel.py",
        "import not_installed\n" + START + module("Fused", "", "1", result="not_installed.run(x)"),
    )
    write(".gitignore", "runs/\n")
    write("pyproject.toml", '[tool.modelviz]\nexclude = ["drafts"]')
    write("env/pyvenv.cfg", "")
    for folder in "runs", "third_party", "drafts", "env":
        write(f"{folder}/net.py", net)
    before = contents()
    assert checked()[:3] == (0, {"kernel.py:Fused": False, "train.py:Net": True}, [])
    output = cli("check", ".", "--list").stdout
    assert "skipped old.py, which can't be parsed" in output
    assert "kernel.py:Fused: it needs the package not_installed" in output
    assert output.endswith("1 of 2 modules checked, in 1 model: no errors. 1 skipped\n")
    assert contents() == before


@pytest.mark.parametrize(
    "call, is_reported",
    [
        ("Net(4, 6)", True),
        ("Net(4, unknown.size)", False),
        ("", False),
        ("with pytest.raises(E): Net(4, 6)", False),
    ],
)
def test_an_error_is_reported_only_if_it_follows_from_the_projects_numbers(write, call, is_reported):
    write("net.py", START + module("Net", "a, b", TWO.format("a + 1")))
    write("use.py", f"from net import Net\n{call}")
    status, modules, found, _ = checked()
    expected = (1, True, ["size-mismatch"]) if is_reported else (2, False, [])
    assert (status, modules["net.py:Net"], [each[0] for each in found]) == expected


REPAIRS = {
    "joined": (
        "nn.Linear(9, 1)",
        "x, move",
        "self.layer(torch.cat([x, move], 1))",
        "x=f32[2, 4], move=f32[2, 5]",
    ),
    "flattened": (
        "nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.Flatten(), nn.Linear(4 * 20 * 20, 2))",
        "x",
        "self.layer(x)",
        "x=f32[batch=2, 3, 40, 40]",
    ),
    "graph": (
        "nn.Linear(5, 3)",
        "x, adj",
        "torch.bmm(adj, self.layer(x))",
        "x=f32[batch=2, 24, 5], adj=f32[batch=2, 24, 24]",
    ),
    "labels": ("nn.Embedding(4, 7)", "noise, labels", "self.layer(labels) * noise", None),
}


def test_a_guess_is_repaired_from_the_error_that_it_causes(write):
    write("nets.py", START + "".join(module(name, "", *rest[:3]) for name, rest in REPAIRS.items()))
    status, modules, found, models = checked()
    assert (status, list(modules.values()), found) == (0, [True] * len(REPAIRS), [])
    assert all(models[f"nets.py:{name}()"] == rest[3] for name, rest in REPAIRS.items() if rest[3])


BLOCK = START + module("Block", "", "nn.Linear(8, 8)", result="F.dropout(self.layer(x), 0.5)")


@pytest.fixture
def shared_block(write):
    write("block.py", BLOCK)
    for name in "a", "b":
        write(f"{name}.py", START + "from block import Block\n" + module("Net", "", "Block()"))


def test_a_fault_in_a_shared_block_is_reported_once_and_can_be_accepted(shared_block):
    status, modules, found, _ = checked(".", "--strict")
    assert (status, len(modules), found) == (1, 3, [("eval-dropout", "block.py", 11)])
    assert cli("check", "--add-allow", "--strict").exit_code == 0
    assert Path("block.py").read_text() == BLOCK.rstrip() + "  # modelviz: allow[eval-dropout]\n"
    assert checked(".", "--strict")[::2] == (0, [])


def test_a_hook_checks_the_models_that_import_a_changed_file(shared_block, write):
    write("other.py", "x = 1")
    assert checked("--only-models", "block.py")[2] == [("eval-dropout", "block.py", 11)]
    assert checked("--only-models", "other.py")[::2] == (0, [])


def test_a_kept_result_is_used_until_anything_that_was_read_changes(write, monkeypatch):
    from modelviz.cli.worker.client import Worker

    layers = "nn.Linear(a, int(open('size.txt').read()) + int(os.environ.get('MORE', 0)) + EXTRA)"
    write("net.py", START + "import os\nfrom sizes import EXTRA\n" + module("Net", "a", layers))
    for name, text in {
        "size.txt": "1",
        "sizes.py": "EXTRA = 0",
        "use.py": "from net import Net\nNet(1)",
    }.items():
        write(name, text)

    def parameters(*flags):
        return json.loads(cli("check", ".", "--format=json", *flags).stdout)["models"][0]["parameters"]

    assert parameters() == 2
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "do", lambda *args, **kwargs: pytest.fail("it was checked again"))
        assert parameters() == 2
    write("size.txt", "2")
    assert parameters() == 4
    write("sizes.py", "EXTRA = 1")
    assert parameters() == 6
    write("use.py", "from net import Net\nNet(2)")
    assert parameters() == 9
    monkeypatch.setenv("MORE", "1")
    assert parameters() == 12


@pytest.mark.parametrize(
    "old", [None, '# mine\r\n[project]\r\nname = "é"\r\n', '[tool.modelviz]\nmodels = ["."]\n']
)
def test_init_writes_entries_that_check_the_same(write, old):
    write(
        "net.py", "import not_installed\n" + START + module("Net", "config, b", "nn.Linear(config.width, b)")
    )
    write("config.json", '{"width": 5}')
    if old:
        Path("pyproject.toml").write_bytes(old.encode())
    assert cli("init").exit_code == 0
    text = Path("pyproject.toml").read_bytes().decode()
    assert text.startswith((old or "").partition('"."')[0])
    entry, folder = tomllib.loads(text)["tool"]["modelviz"]["models"]
    assert (entry["vars"], entry["inputs"], folder) == ({"config.width": "5"}, {"x": "f32[2, 5]"}, ".")
    result = cli("check", "--format=json")
    assert (result.exit_code, [each["target"] for each in json.loads(result.stdout)["models"]]) == (
        0,
        [entry["path"]],
    )
    assert (cli("init").exit_code, Path("pyproject.toml").read_bytes().decode()) == (0, text)


def test_a_file_needs_no_name_and_a_config_no_wrapper(write):
    write(
        "net.py",
        BLOCK + module("Net", "config", "nn.Sequential(Block(), nn.Linear(8, config.head['width']))"),
    )
    write("base.yaml", "head: {width: 3}")
    for flags, width in (["config=@base.yaml"], 3), (["config.head.width=5", "config=@base.yaml"], 5):
        settings = [f"--set={each}" for each in flags]
        assert f"gives f32[4, {width}]" in cli("check", "net.py:Net", "--input=x=f32[4, 8]", *settings).stdout
    assert "Net" in cli("render", "net.py", "--format=dot", "--set=config=@base.yaml").stdout
    assert cli("check", "net.py", "--set=typo=1").exit_code == 2
    assert "can't read the config none.yaml" in cli("check", "net.py:Net", "--set=config=@none.yaml").stderr
    write("two.py", BLOCK + module("Other", "", "nn.ReLU()"))
    assert "several models, Block and Other" in cli("render", "two.py").stderr


@pytest.mark.parametrize(
    ("layer", "result"),
    [("nn.Linear(8, width)", "self.layer(x)"), ("nn.Linear(8, 4)", "self.layer(x).view(-1, width)")],
)
def test_a_named_class_may_use_what_the_main_block_sets(write, layer, result):
    net = START + module("Net", "", layer, result=result) + '\nif __name__ == "__main__":\n'
    write("net.py", net + "    width = 4\n")
    assert "no errors; gives f32[2, 4]" in cli("check", "net.py:Net", "--input", "x=f32[2, 8]").output
    write("net.py", net + "    height = 4\n")
    assert "name 'width' is not defined" in cli("check", "net.py:Net", "--input", "x=f32[2, 8]").output


def test_a_notebooks_finding_names_its_cell_and_line(write):
    cells = [("markdown", "# Title"), ("code", "!pip install x\n%time\n" + START), ("code", "%%bash\nls -l")]
    cells.append(("code", BLOCK.removeprefix(START).lstrip()))
    write("a.ipynb", json.dumps({"cells": [{"cell_type": kind, "source": text} for kind, text in cells]}))
    output = cli("check", ".").stdout
    assert "a.ipynb, cell 4, line 7" in output and " 7 |         return F.dropout(" in output
    [found] = json.loads(cli("check", "a.ipynb", "--format=json").stdout)["models"][0]["diagnostics"]
    assert (found["cell"], found["line"]) == (4, 7)


def test_a_live_cell_shows_its_source():
    import linecache

    import modelviz as mv

    names, cell = {}, "/tmp/ipykernel_1/2.py"
    linecache.cache[cell] = len(BLOCK), None, BLOCK.splitlines(True), cell
    exec(compile(BLOCK, cell, "exec"), names)
    assert "11 |         return F.dropout(" in str(mv.check(names["Block"](), "f32[4, 8]"))


def test_without_pytorch_the_modules_are_counted_and_model_files_keep_their_status(write, monkeypatch):
    monkeypatch.setattr("modelviz.cli.project.modules.find_spec", lambda name: None)
    write("net.py", BLOCK)
    result = cli("check", ".")
    assert (result.exit_code, "1 module" in result.stderr, "torch extra" in result.stderr) == (2, True, True)
    write("a.yaml", "inputs: {x: 'f32[1]'}\nlayers: [relu]")
    result = cli("check", ".")
    assert (result.exit_code, "1 skipped: checking a PyTorch module needs" in result.stdout) == (0, True)


def test_a_class_that_ends_its_process_or_hangs_costs_only_itself(write):
    nets = module("Ends", "", "os._exit(1)") + module("Hangs", "", "sum(1 for _ in iter(int, 1))")
    write("net.py", "import os\n" + START + nets + module("Net", "", "nn.Linear(8, 2)"))
    assert list(checked(".", "--timeout=4")[1].values()) == [False, False, True]


def test_a_guessed_tensor_is_not_blamed_for_standing_in_for_a_list(write):
    layer = "nn.Linear(8, 2)"
    lists = module("Lists", "", layer, "xs", "self.layer(xs[0].mean(1))")
    write("nets.py", START + lists)
    status, modules, found, _ = checked()
    assert (status, list(modules.values()), found) == (0, [True], [])


def test_a_config_whose_aliases_explode_is_passed_over(write):
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))
    write("bomb.yaml", f"name: Net\nwidth: 3\na0: &a0 [1]\n{aliases}")
    write("good.yaml", "name: Net\nwidth: 24\n")
    write("net.py", START + module("Net", "width", "nn.Linear(width, 2)"))
    status, _, found, targets = checked()
    assert (status, found, list(targets)) == (0, [], ["net.py:Net(width=24)"])


def test_in_a_folder_of_a_project_paths_start_from_that_folder(write, monkeypatch):
    write("setup.py", "")
    write("nets/net.py", START + module("Net", "width=4", "nn.Linear(width, 2)"))
    monkeypatch.chdir("nets")
    assert checked()[1] == {"net.py:Net": True}


def test_a_named_class_gets_the_arguments_that_its_project_gives(write):
    write("net.py", START + module("Net", "width", "nn.Linear(width, 7)"))
    refused = cli("check", "net.py:Net")
    assert refused.exit_code == 2 and "give its arguments with --set" in refused.stderr
    write("train.py", "from net import Net\nNet(24)\n")
    said = cli("check", "net.py:Net").stdout
    assert "net.py:Net(width=24) was checked" in said and "no errors" in said


def test_a_class_that_no_input_fits_is_skipped_with_the_line_that_fails(write):
    write(
        "net.py",
        START + module("Net", "width", "nn.Linear(width, 7)", result="self.layer(x).view(-1, 7 / 1)"),
    )
    assert "(net.py:11)" in cli("check", ".", "--list").stdout


def test_a_class_that_only_waits_costs_only_itself(write):
    nets = module("Waits", "", "queue.Queue().get()") + module("Net", "", "nn.Linear(8, 2)")
    write("net.py", "import queue\n" + START + nets)
    assert "Waits: it took more than 3 s" in cli("check", ".", "--list", "--timeout=3").stdout


def test_a_projects_own_workers_are_not_started_for_an_example(write):
    write("net.py", START + module("Net", "width", "nn.Linear(width, 2)"))
    script = """
        import multiprocessing
        from net import Net

        def first_batch():
            batches = multiprocessing.Queue()
            multiprocessing.Process(target=batches.close).start()
            return batches.get()

        model = Net(24)
        model(first_batch())
    """
    write("train.py", script)
    assert "net.py:Net(width=24) was checked" in cli("check", "net.py:Net", "--timeout=4").stdout


def test_a_name_that_is_set_where_it_turns_out_to_be_missing_is_found(write):
    write("timing.py", "try:\n    profile\nexcept NameError:\n    def profile(f):\n        return f\n")
    write("net.py", START + "from timing import *\n@profile" + module("Net", "", "nn.Linear(8, 2)"))
    assert checked()[1] == {"net.py:Net": True}


def test_a_missing_package_is_named_though_its_version_is_asked_for(write):
    layer = "no_such_package.Layer() if no_such_package.__version__ else None"
    write("net.py", START + "import no_such_package\n" + module("Net", "", layer))
    assert "it needs the package no_such_package" in cli("check", ".", "--list").stdout


def test_init_writes_no_entry_that_the_file_cant_build(write):
    nets = module("Net", "act", "nn.Sequential(nn.Linear(8, 2), act)") + module(
        "Plain", "", "nn.Linear(8, 2)"
    )
    write("net.py", START + nets)
    write("train.py", START + "from net import Net\nchosen = nn.ReLU()\nNet(chosen)\n")
    assert "added 1 model" in cli("init").stderr
    result = cli("check")
    assert (result.exit_code, "2 of 2 modules checked" in result.stdout) == (0, True)


def test_a_target_names_no_variable_of_another_file(write):
    write("net.py", START + module("Net", "act", "nn.Sequential(nn.Linear(8, 2), act)"))
    write("train.py", START + "from net import Net\nchosen = nn.ReLU()\nNet(chosen)\n")
    assert list(checked()[3]) == ["net.py:Net"]
    assert cli("check", "net.py:Net").exit_code == 0


def test_the_tensors_of_an_example_are_not_spelt_out(write):
    write("net.py", START + module("Net", "", "nn.Linear(8, 2)", "xs", "self.layer(xs[0] + xs[1])"))
    write("train.py", START + "from net import Net\nnet = Net()\nnet([torch.ones(3, 8), torch.ones(3, 8)])\n")
    assert checked()[3] == {"net.py:Net()": "xs.0=f32[3, 8], xs.1=f32[3, 8]"}


def test_a_guessed_mask_doesnt_pair_each_sample_with_the_others(write):
    write(
        "net.py",
        START + module("Net", "", "None", "x, x_mask", "(x.exp() * x_mask, (x * x_mask).sum([1, 2]))"),
    )
    assert checked()[2] == []
    given = checked("net.py", "--input=x=f32[batch, 24]", "--input=x_mask=bool[batch, 1, 24]")
    assert given[2] == [("mixes-samples", "net.py", 11)]


@pytest.mark.parametrize(
    ("layer", "result", "line"),
    [("Conv(4, 4)", "self.layer(x)", 8), ("nn.Linear(4, 4)", "relu(self.layer(x))", 11)],
)
def test_a_name_that_its_file_never_defines_is_an_error(write, layer, result, line):
    write("net.py", START + module("Net", "width", layer, result=result))
    status, modules, found, _ = checked()
    assert (status, modules["net.py:Net"], found) == (1, True, [("python", "net.py", line)])


@pytest.mark.parametrize(
    "rest",
    ["def main():\n    global width\n    width = 4", "globals().update(width=4)", "from flags import *"],
)
def test_a_name_that_other_code_may_define_is_no_error(write, rest):
    write("net.py", START + module("Net", "", "nn.Linear(width, 4)") + rest)
    assert checked()[2] == []


@pytest.mark.parametrize(("kernel", "codes"), [("(1, 2)", ["rank"]), ("(2,)", [])])
def test_a_kernel_that_no_input_fits_is_an_error(write, kernel, codes):
    write("net.py", START + module("Net", "width", f"nn.Conv1d(width, 4, {kernel})"))
    _, modules, found, _ = checked()
    assert modules["net.py:Net"] and [each[0] for each in found] == codes


def test_a_longest_length_is_guessed_as_that_of_the_sequence(write):
    result = "self.layer(ids) * torch.ones(1, device=ids.device).expand(max_text_len)[:, None]"
    write("net.py", START + module("Net", "", "nn.Embedding(9, 4)", "ids, max_text_len", result))
    status, modules, found, _ = checked()
    assert (status, modules["net.py:Net"], found) == (0, True, [])
