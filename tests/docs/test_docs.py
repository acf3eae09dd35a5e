"""The examples in the README, CONTRIBUTING.md and docs/ work, and their links lead somewhere.

How a page's code blocks are read:

- `sh` and `console`: each command runs beside a copy of samples/ and docs/. What a `$` command shows beneath
  it must be how its output starts. Its status must be 0, or 1 if it shows an error or says `# exits with 1`.
- `yaml` with top-level `layers`: it passes `check --strict`, unless the page shows its error.
- `python`: a page's blocks run one after another. A comment after `print(...)` is what that prints.
- A block whose first line is a comment such as `# net.py` is a file that the examples below it can use.
  A `markdown` block is the file `model.md`. READERS_FILES stands in for the files that readers bring.
"""

import doctest
import glob
import json
import linecache
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import modelviz as mv
from frontends.keras.configs import layer, sequential, source
from modelviz.graphlib.base import limits
from modelviz.graphlib.catalog.ops import preview
from modelviz.graphlib.ir.options.option_types import Count
from modelviz.graphlib.ops.tensors import layout
from support import ROOT, cli, gives, need_module, need_program, report_of_text

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
NOT_RUN = {"docs/diagnostics.md", "docs/benchmarks.md"}  # reports/test_codes.py runs the first's examples
SET_UP = {"pip", "make", "python", "python3", "pytest", "."}  # these would install, or run the tests again
EXTRAS = {
    "torch": r"samples/torch|trains_badly|train\.py|net\.py|^(import|from) torch",
    "transformers": r"config\.json|docs/\*\.md",
    "flax": r"mlp\.py|samples/jax|docs/\*\.md",
    "onnx": r"\.onnx\b",
    "torchvision": r"torchvision\.",
    "timm": r"timm:",
}


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    @property
    def file(self):
        named = re.match(r"# (\S+\.(?:yaml|py|toml))\n", self.text)
        return "model.md" if self.language == "markdown" else named and named[1]

    def commands(self):
        """Each command, with the output that is shown for it."""
        if self.text.startswith("$ "):
            return [tuple(part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", self.text)[1:]]
        return [(line, "") for line in self.text.splitlines() if line.strip()]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(read(page))


BLOCKS = [
    Block(page, token.map[0] + 1, token.info, token.content)
    for page in PAGES
    if page not in NOT_RUN
    for token in tokens(page)
    if token.type == "fence"
]
SHELL = [block for block in BLOCKS if block.language in ("sh", "console")]
MODELS = [block for block in BLOCKS if block.language == "yaml" and re.search("(?m)^layers:", block.text)]
PYTHON = [block for block in BLOCKS if block.language == "python"]


def place(block):
    return f"{block.page}:{block.line}"


def need_extras(text):
    for module, sign in EXTRAS.items():
        if re.search(sign, text, re.MULTILINE):
            need_module(module)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in "samples", "docs":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "README.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    for variable in "FORCE_COLOR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE":
        monkeypatch.delenv(variable, raising=False)
    linecache.clearcache()


def keras_config():
    """It meets fc1 with the sizes that VGG16 has there."""
    return json.dumps(
        sequential(
            source("input_layer", 224, 224, 3),
            layer("Conv2D", "conv", filters=512, kernel_size=[32, 32], strides=[32, 32]),
            layer("Flatten", "flatten"),
            layer("Dense", "fc1", units=4096),
        )
    )


def write_keras(name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("config.json", keras_config())


def write_onnx(name, graph):
    from frontends.onnx.models import model_of

    Path(name).write_bytes(model_of(graph).SerializeToString())


def write_resnet(name):
    from safetensors.torch import save_file
    from torchvision.models import resnet18

    save_file(resnet18().state_dict(), name)


READERS_FILES = {
    "r18.safetensors": write_resnet,
    "model.keras": write_keras,
    "vgg16.json": lambda name: Path(name).write_text(keras_config()),
    "model.onnx": lambda name: write_onnx(name, "g (float[n, 3, h, w] image) => (y) { y = Relu(image) }"),
    "attention.onnx": lambda name: write_onnx(
        name,
        """g (float[1, seq, 8] x) => (split_heads) {
            shape = Constant<value_ints = [1, 6, 2, 4]>()
            split_heads = Reshape(x, shape)
        }""",
    ),
}
"""Stand-ins for the exported models and the checkpoints that readers bring themselves."""


def commit_samples():
    git = [need_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in "init -b main", "add samples", "commit --no-gpg-sign --no-verify -m samples":
        subprocess.run([*git, *step.split()], check=True, capture_output=True)


def run_other(command):
    result = subprocess.run([need_program("sh"), "-c", command], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def run_modelviz(words):
    if words[-2:-1] in ([">"], [">>"]):
        words = words[:-2]
    for name in READERS_FILES.keys() & words:
        READERS_FILES[name](name)
    result = cli(*(each for word in words for each in (sorted(glob.glob(word)) if "*." in word else [word])))
    return result.exit_code, result.output


def write_files_up_to(last):
    for block in BLOCKS:
        if block.page == last.page and block.line <= last.line and block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")


@pytest.mark.parametrize("block", SHELL, ids=place)
def test_the_commands_run(block, clone):
    write_files_up_to(block)
    if re.search(r"(?m)^(\$ )?git | main:", block.text):
        commit_samples()
    for command, shown in block.commands():
        program, *words = shlex.split(command, comments=True)
        if program == "make":
            assert re.search(rf"(?m)^{words[0]}:", read("Makefile")), command
        if program in SET_UP:
            continue
        need_extras(command)
        status, printed = run_modelviz(words) if program == "modelviz" else run_other(command)
        fails = "error[" in shown or re.search("#.*exits with 1", command)
        assert status == (1 if fails else 0), f"{command}\n{printed}"
        # What a real run measures varies with the random weights, and so with PyTorch's version.
        printed, shown = (re.sub(r"(?m)(= evidence: .* by) \S+$", r"\1", text) for text in (printed, shown))
        assert printed.splitlines()[: len(shown.splitlines())] == shown.splitlines(), command


@pytest.mark.parametrize("block", MODELS, ids=place)
def test_a_model_passes_unless_its_error_is_shown(block, clone):
    name = block.file or "model.yaml"
    Path(name).write_text(block.text, encoding="utf-8")
    broken = f"$ modelviz check {name}\nerror[" in read(block.page)
    result = cli("check", name, "--strict")
    assert result.exit_code == broken, result.output


@pytest.mark.parametrize("page", sorted({block.page for block in PYTHON} - {"CONTRIBUTING.md"}))
def test_the_python_runs(page, clone, capsys, monkeypatch, request):
    monkeypatch.syspath_prepend(Path.cwd())
    request.addfinalizer(lambda: sys.modules.pop("net", None))
    names = {"__name__": "example"}
    for block in PYTHON:
        if block.page == page:
            need_extras(block.text)
            write_files_up_to(block)
            exec(compile(block.text, place(block), "exec"), names)
            assert capsys.readouterr().out.splitlines() == re.findall(r"(?m)^print\(.*\)  # (.*)", block.text)


def test_a_bare_check_finds_the_four_bugs_of_the_readmes_classifier(tmp_path, monkeypatch):
    need_module("torch")
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "samples/broken/trains_badly.py", tmp_path)
    codes = re.findall(r"(?m)^\w+\[(.*?)\]", cli("check", ".").output)
    assert codes == ["mixes-samples", "unregistered", "eval-dropout", "loss-input"]


def test_the_new_op_in_the_guide_gives_what_its_docstring_says():
    (block,) = (block for block in PYTHON if block.page == "CONTRIBUTING.md")
    names = {**vars(layout), "__name__": "builtins", "Count": Count, "preview": preview}
    exec(block.text, names)
    example = doctest.DocTestParser().get_doctest(names["Fold"].__doc__, names, "Fold", None, 0)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 1)


def test_the_table_of_frameworks():
    section = read("docs/model-file.md").split("## Frameworks")[1]
    rows = re.findall(r"(?m)^\| `([^`]*)` \| (`\w+\[.*) \|$", section)
    assert len(rows) > 10
    for written, rest in rows:
        takes, *cells = rest.split(" | ")
        inputs = json.dumps(dict(zip("xy", re.findall("`(.*?)`", takes))))
        for framework, cell in zip(("nx", "torch", "keras"), cells, strict=True):
            report = report_of_text(f"framework: {framework}\ninputs: {inputs}\nlayers: [{written}]")
            assert (f"`{gives(report)[0]}`" if report.ok else "Error") == cell, (written, framework)


def test_every_limit_is_listed():
    for name, value in vars(limits).items():
        if name.isupper():
            figure = f"{value // 2**20} MB" if name.endswith("BYTES") else f"{value:,}"
            assert f"| {figure} |" in read("docs/limits.md"), name


def test_every_public_name_is_described():
    text = read("docs/python.md") + read("docs/ops.md")
    assert [name for name in mv.__all__ if not re.search(rf"`(mv\.)?{name}\b", text)] == []


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def anchors(page):
    """Of its headings, as GitHub makes them."""
    parsed = tokens(page)
    titles = [title.content for opening, title in zip(parsed, parsed[1:]) if opening.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    wanted = {}
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
            wanted.setdefault(target, set()).update(filter(None, [link.fragment]))
    for target, fragments in wanted.items():
        assert target.exists(), target
        assert not fragments or fragments <= anchors(target), target


def test_the_readme_links_to_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}
