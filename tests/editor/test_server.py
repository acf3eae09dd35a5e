"""`modelviz lsp`, through a real client. Texts have CRLF, and characters of two UTF-16 units before what matters."""

import asyncio
import os
import re
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
import pytest_asyncio
import pytest_lsp
from lsprotocol import types

from modelviz.cli.project.insertion import insertion
from support import SAMPLES, need_module

pytestmark = pytest.mark.asyncio(loop_scope="module")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
COMMAND = [str(Path(sys.executable).with_name("modelviz")), "lsp"]


class Editor:
    def __init__(self, client, folder):
        self.client, self.folder, self.texts, self.version = client, folder, {}, 0

    def uri(self, name):
        return (self.folder / name).as_uri()

    def named(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def write(self, name, text):
        self.texts[name] = textwrap.dedent(text).lstrip("\n").replace("\r\n", "\n").replace("\n", "\r\n")
        (self.folder / name).write_bytes(self.texts[name].encode())

    def open(self, name, text=None):
        if text is not None:
            self.write(name, text)
        self.client.diagnostics.pop(self.uri(name), None)
        item = types.TextDocumentItem(self.uri(name), "any", 0, self.texts[name])
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def change(self, name, old, new):
        assert old in self.texts[name]
        self.texts[name], self.version = self.texts[name].replace(old, new), self.version + 1
        self.client.diagnostics.pop(self.uri(name), None)
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri(name))
        whole = types.TextDocumentContentChangeWholeDocument(self.texts[name])
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [whole]))

    def save(self, name):
        self.write(name, self.texts[name])
        self.client.diagnostics.clear()
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(self.named(name)))

    async def faults(self, name):
        await until(lambda: self.uri(name) in self.client.diagnostics)
        return list(self.client.diagnostics[self.uri(name)])

    def offset(self, name, at):
        lines = self.texts[name].split("\n")
        start = lines[at.line].encode("utf-16-le")[: 2 * at.character].decode("utf-16-le")
        return sum(len(line) + 1 for line in lines[: at.line]) + len(start)

    def after(self, name, words):
        lines = self.texts[name][: self.texts[name].index(words) + len(words)].split("\n")
        return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)

    def at(self, name, span):
        return self.texts[name][self.offset(name, span.start) : self.offset(name, span.end)]

    def edited(self, name, edits):
        text = self.texts[name]
        for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
            start, end = (self.offset(name, at) for at in (edit.range.start, edit.range.end))
            text = text[:start] + edit.new_text + text[end:]
        return text

    async def hinted(self, name):
        """The lines that have hints, with those in their places."""
        whole = types.Range(types.Position(0, 0), types.Position(999, 0))
        hints = await self.client.text_document_inlay_hint_async(
            types.InlayHintParams(self.named(name), whole)
        )
        edits = [types.TextEdit(types.Range(h.position, h.position), f" «{h.label}»") for h in hints]
        return [line.strip() for line in self.edited(name, edits).split("\r\n") if "«" in line]

    async def hover(self, name, words):
        found = await self.client.text_document_hover_async(
            types.HoverParams(self.named(name), self.after(name, words))
        )
        return found and found.contents.value

    async def actions(self, name, span):
        asked = types.CodeActionParams(self.named(name), span, types.CodeActionContext([]))
        return list(await self.client.text_document_code_action_async(asked))


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.002)


async def started(folder, *flags, encoding="utf-16", options=None):
    client = await pytest_lsp.ClientServerConfig([*COMMAND, *flags]).start()
    capabilities = types.ClientCapabilities(
        general=types.GeneralClientCapabilities(position_encodings=[encoding])
    )
    await client.initialize_session(
        types.InitializeParams(capabilities, root_uri=folder.as_uri(), initialization_options=options)
    )
    return client


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(tmp_path_factory):
    client = await started(tmp_path_factory.getbasetemp())
    yield client
    await client.shutdown_session()
    await client.stop()


@pytest.fixture
def editor(client, tmp_path):
    (folder := tmp_path / "größe 😀").mkdir()
    (folder / ".git").mkdir()
    return Editor(client, folder)


MODEL = """
    vars: {width: 16}
    inputs:
      ids: i32[batch, 8]
    blocks:
      mlp:
        vars: {hidden: 4}
        layers:
          - {label: "😀", op: dense, units: hidden}
    layers:
      - {label: "😀", name: wörter, op: embedding, vocab_size: 9, embedding_size: width}  # table
      - op: lstm  # 😀
        units: 5
      - {label: "😀", op: mlp, inputs: lstm_0.hidden}
      - {label: "😀", op: mlp, hidden: 2, inputs: wörter}
      - relu
    outputs: [mlp_0, relu_0]
"""


async def test_the_unsaved_buffer_is_checked_and_fixed(editor):
    editor.open("m.yaml", MODEL)
    assert await editor.faults("m.yaml") == []
    good = editor.texts["m.yaml"]
    editor.change("m.yaml", "i32", "f32")
    (fault,) = await editor.faults("m.yaml")
    (origin,) = fault.related_information
    assert (fault.code, fault.severity) == ("index-dtype", types.DiagnosticSeverity.Error)
    assert editor.at("m.yaml", fault.range).endswith("embedding_size: width}")
    assert (editor.at("m.yaml", origin.location.range), origin.message) == (
        "f32[batch, 8]",
        "f32 comes from here",
    )
    editor.change("m.yaml", "f32", "i32")
    editor.change("m.yaml", "units: hidden", "untis: hidden")
    await editor.hinted("m.yaml")  # this waits for the last check
    (fault,) = await editor.faults("m.yaml")
    assert editor.at("m.yaml", fault.range) == "untis: hidden"
    (action,) = await editor.actions("m.yaml", fault.range)
    assert action.is_preferred and editor.edited("m.yaml", action.edit.changes[editor.uri("m.yaml")]) == good
    assert (editor.folder / "m.yaml").read_bytes() == good.encode()
    editor.client.diagnostics.clear()
    editor.client.text_document_did_close(types.DidCloseTextDocumentParams(editor.named("m.yaml")))
    assert await editor.faults("m.yaml") == []


async def test_hints_in_a_model_file(editor):
    editor.open("m.yaml", MODEL)
    assert [re.sub(r"\{.*\}", "{}", line) for line in await editor.hinted("m.yaml")] == [
        "- {} «f32[batch, 4] | f32[batch, 8, 2]»",
        "- {} «f32[batch, 8, 16]»  # table",
        "- op: lstm «(f32[batch, 8, 5], f32[batch, 5], f32[batch, 5])»  # 😀",
        "- {} «f32[batch, 4]»",
        "- {} «f32[batch, 8, 2]»",
        "- relu «f32[batch, 8, 2]»",
    ]


async def test_hover_in_a_model_file(editor):
    editor.open("m.yaml", MODEL)
    text = await editor.hover("m.yaml", "op: embed")
    for words in (
        "takes i32[batch, 8]",
        "gives f32[batch, 8, 16]",
        "144 parameters",
        "f32[9, 16]",
        "| `vocab_size` |",
    ):
        assert words in text
    assert "`vocab_size`: " in await editor.hover("m.yaml", "vocab_")
    assert "24 parameters" in await editor.hover("m.yaml", "inputs: lstm")
    assert await editor.hover("m.yaml", "va") is None


@pytest.mark.parametrize(
    "old, new, offered, withheld",
    [
        ("- relu", "- re|", {"relu", "mlp"}, "units"),
        ("- relu", '- {label: "😀", op: |', {"dense", "mlp"}, "units"),
        ("- relu", '- {label: "😀", op: conv, filters: 2, |', {"kernel_size", "repeat"}, "filters"),
        ("- relu", "- op: dense\r\n    |", {"units", "inputs"}, "dense"),
        ("- relu", "- op: dense\r\n    un|", {"units"}, "dense"),
        ("- relu", "- {op: dense, units: 2 * w|}", {"width"}, "hidden"),
        ("- relu", "- {op: dense, activation: |}", {"relu"}, "dense"),
        ("- relu", "- {op: add, inputs: [ids, |", {"wörter", "mlp_1", "lstm_0"}, "x"),
        ("- relu", "- {op: mlp, |}", {"hidden"}, "units"),
        ("lstm_0.hidden", "lstm_0.|", {"hidden", "cell"}, "ids"),
        ("units: hidden", "units: |", {"hidden", "width"}, "ids"),
        ("units: hidden", "inputs: |", {"x"}, "ids"),
        ("outputs:", "fra|\r\noutputs:", {"framework"}, "layers"),
    ],
)
async def test_completion(editor, old, new, offered, withheld):
    editor.open("m.yaml", MODEL)
    editor.change("m.yaml", old, new)
    at = editor.after("m.yaml", "|")
    editor.change("m.yaml", "|", "")
    asked = types.CompletionParams(editor.named("m.yaml"), types.Position(at.line, at.character - 1))
    labels = {item.label for item in await editor.client.text_document_completion_async(asked)}
    assert offered <= labels and withheld not in labels


@pytest.mark.parametrize(
    "cursor, line, defined",
    [
        ("inputs: wör", 9, "wörter"),
        ("op: ml", 4, "mlp"),
        ("embedding_size: wi", 0, "width"),
        ("units: hid", 5, "hidden"),
        ("mlp, hid", 5, "hidden"),
        ("inputs: lstm", 10, "op: lstm  # 😀"),
        ("[mlp_0, re", 14, "relu"),
    ],
)
async def test_go_to_definition(editor, cursor, line, defined):
    editor.open("m.yaml", MODEL)
    asked = types.DefinitionParams(editor.named("m.yaml"), editor.after("m.yaml", cursor))
    found = await editor.client.text_document_definition_async(asked)
    assert (found.range.start.line, editor.at("m.yaml", found.range)) == (line, defined)


async def test_other_files_are_left_alone(editor):
    for name, text in {"ci.yaml": "jobs: [a\n", "config.json": '{"model_type": "gpt2", "op": 1}'}.items():
        editor.open(name, text)
        assert await editor.faults(name) == await editor.hinted(name) == []


async def test_the_settings_apply(editor):
    editor.write("pyproject.toml", '[tool.modelviz]\nmodels = [{path = "m.yaml", vars = {width = 3}}]\n')
    editor.open("m.yaml", MODEL)
    assert "«f32[batch, 8, 3]»" in (await editor.hinted("m.yaml"))[1]


async def test_the_picture(editor):
    editor.open("m.yaml", MODEL)
    editor.change("m.yaml", "width: 16", "width: 77")
    answer = await editor.client.protocol.send_request_async(
        "modelviz/picture", {"uri": editor.uri("m.yaml")}
    )
    assert "<svg" in answer.svg and "77" in answer.svg


async def test_a_newer_edit_replaces_a_slow_check(editor):
    editor.open("m.yaml", MODEL)
    await editor.faults("m.yaml")
    editor.change("m.yaml", "- relu", "- {op: rleu, repeat: 20000}")
    editor.change("m.yaml", "rleu, repeat: 20000}", "relu, axis: 1}")
    await editor.hinted("m.yaml")
    assert ["axis" in fault.message for fault in await editor.faults("m.yaml")] == [True]


MARKS = """
    import modelviz as mv
    model = mv.Dense(untis=2)(mv.Input("😀", "f32[1, 4]"))
"""


@pytest.mark.parametrize("settings", [None, '[tool.modelviz]\nmodels = ["."] # all\n'])
async def test_python_runs_only_once_it_is_listed(editor, settings):
    editor.write("pyproject.toml", settings or '[project]\nname = "é"')
    editor.open("net.py", MARKS)
    assert await editor.faults("net.py") == []
    editor.save("net.py")
    here = editor.after("net.py", "model =")
    (action,) = await editor.actions("net.py", types.Range(here, here))
    assert await editor.hinted("net.py") == []
    editor.texts["pyproject.toml"] = editor.edited(
        "pyproject.toml", action.edit.changes[editor.uri("pyproject.toml")]
    )
    assert set(tomllib.loads(editor.texts["pyproject.toml"])["tool"]["modelviz"]["models"]) == {
        ".",
        "net.py:model",
    }
    editor.save("pyproject.toml")
    (fault,) = await editor.faults("net.py")
    assert "untis" in fault.message
    assert [action.title for action in await editor.actions("net.py", fault.range)] == [
        "Change 'untis' to 'units'"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[tool.modelviz]",
        "[tool.modelviz]\nmodels = []\n",
        '[tool.other]\nmodels = ["a"]\n[tool.modelviz]\nmodels = [  # ours\n  "a.yaml",\n]\n',
        '[tool.modelviz]\r\nmodels = [\r\n  "a.yaml",\r\n]\r\n',
        '[[tool.modelviz.models]]\npath = "a.yaml"\n',
    ],
)
async def test_a_model_joins_the_settings_however_they_are_written(text):
    at, added = insertion(text, r'"a \"b\".py:Net"')
    models = tomllib.loads(text[:at] + added + text[at:])["tool"]["modelviz"]["models"]
    assert 'a "b".py:Net' in models or {"path": 'a "b".py:Net'} in models
    assert ("\r\n" in added) == ("\r" in text)


async def test_settings_outside_the_workspace_run_nothing_and_utf8_is_counted(tmp_path):
    (tmp_path / "mine").mkdir()
    editor = Editor(await started(tmp_path / "mine", encoding="utf-8"), tmp_path)
    editor.write("pyproject.toml", '[tool.modelviz]\nmodels = ["net.py"]\n')
    editor.open("net.py", MARKS)
    assert await editor.faults("net.py") == []
    editor.open("m.yaml", MODEL.replace("units: hidden", "untis: hidden"))
    (fault,) = await editor.faults("m.yaml")
    assert fault.range.start.character == len('      - {label: "😀", op: dense, '.encode())
    await editor.client.shutdown_session()
    await editor.client.stop()


@pytest.mark.slow
async def test_in_a_trusted_workspace_a_module_is_checked_without_being_listed(tmp_path):
    need_module("torch")
    (tmp_path / ".git").mkdir()
    editor = Editor(await started(tmp_path, options={"trusted": True}), tmp_path)
    source = """
        import not_installed
        from torch import nn
        class Net(nn.Sequential):
            def __init__(self, width):
                super().__init__(nn.Linear(width, 4), nn.Linear(5, 2))
        Net(8)
    """
    editor.open("net.py", source)
    assert [each.code for each in await editor.faults("net.py")] == ["size-mismatch"]
    await editor.client.shutdown_session()
    await editor.client.stop()


async def test_the_settings_of_an_excluded_folder_run_nothing(tmp_path):
    (tmp_path / "theirs").mkdir()
    editor = Editor(await started(tmp_path), tmp_path)
    editor.write("pyproject.toml", '[tool.modelviz]\nexclude = ["theirs"]\n')
    editor.write("theirs/pyproject.toml", '[tool.modelviz]\nmodels = ["net.py"]\n')
    editor.open("theirs/net.py", "1 / 0")
    assert await editor.faults("theirs/net.py") == []
    await editor.client.shutdown_session()
    await editor.client.stop()


NET = """
    import torch
    from torch import nn
    from parts import Block

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([Block(4), Block(8)])
            self.head = nn.Linear(len("😀") * 16, 3)

        def forward(self, größe):
            x = größe
            for block in self.blocks:
                x = block(x)  # 😀
            _, y = "😀", self.head(x).neg()
            a, b = y.split([1, 2], -1)
            count = x.size(0)
            b += 1
            return (b.unsqueeze(0)
                .flatten(1))
"""
PARTS = """
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.mix = nn.Linear(width, width)
            self.é, self.gate = "😀", nn.Linear(4, 1)

        def forward(self, x):
            return torch.cat([self.mix(x), x * self.gate(x[:, :4])], 1)
"""


@pytest.mark.slow
async def test_a_pytorch_module_and_what_it_imports(editor):
    need_module("torch")
    editor.write(
        "pyproject.toml",
        '[[tool.modelviz.models]]\npath = "net.py:Net"\ninputs = {"größe" = "f32[batch, 4]"}\n',
    )
    editor.write("parts.py", PARTS)
    editor.open("net.py", NET)
    assert await editor.faults("net.py") == []
    hinted = [
        'self.head = nn.Linear(len("😀") * 16, 3) «f32[batch, 3]»',
        "x = block(x) «f32[batch, 8] | f32[batch, 16]»  # 😀",
        '_, y = "😀", self.head(x).neg() «f32[batch, 3]»',
        "a, b = y.split([1, 2], -1) «(f32[batch, 1], f32[batch, 2])»",
        "b += 1 «f32[batch, 2]»",
        ".flatten(1) «f32[1, 2*batch]»)",
    ]
    assert await editor.hinted("net.py") == hinted
    text = await editor.hover("net.py", '"😀", self.he')
    assert "takes f32[batch, 16]" in text and "51 parameters" in text and "weight f32[3, 16]" in text
    editor.change("net.py", "        b += 1\r\n", "        b += 2\r\n\r\n")
    assert await editor.hinted("net.py") == hinted[:4] + hinted[5:]

    editor.open("parts.py")
    good = editor.texts["parts.py"]
    editor.change("parts.py", "Linear(4, 1)", "Linear(5, 1)")
    editor.save("parts.py")
    await until(lambda: editor.client.diagnostics.get(editor.uri("parts.py")))
    (fault,) = await editor.faults("parts.py")
    assert editor.at("parts.py", fault.range) == "self.gate(x[:, :4])"
    places = {
        (each.message, each.location.uri, each.location.range.start.line)
        for each in fault.related_information
    }
    assert {
        ("called from here", editor.uri("net.py"), 13),
        ("Linear is made here", editor.uri("parts.py"), 7),
    } <= places
    (action,) = [each for each in await editor.actions("parts.py", fault.range) if each.diagnostics]
    assert editor.edited("parts.py", action.edit.changes[editor.uri("parts.py")]) == good
    editor.change("parts.py", "import torch\r\n", "import torch\r\n\r\n")
    assert not [each for each in await editor.actions("parts.py", fault.range) if each.diagnostics]


HANGS = """
    import os, pathlib, time
    pathlib.Path("pids").mkdir(exist_ok=True)
    pathlib.Path("pids", f"{os.getpid()}-{os.getppid()}").touch()
    time.sleep(600)
    import modelviz as mv
    model = mv.Dense(2)(mv.Input("x", "f32[1, 4]"))
"""


@pytest.mark.slow
async def test_other_findings_come_before_those_of_a_real_run(editor):
    need_module("torch")
    editor.write(
        "pyproject.toml", '[[tool.modelviz.models]]\npath = "net.py:Net"\ninputs = {x = "f32[batch, 4]"}\n'
    )
    source = """
        import time, torch

        class Net(torch.nn.Module):
            def forward(self, x):
                x.relu()
                time.sleep(0 if "..." in repr(x) else 0.2)  # only a real tensor shows its numbers
                return x / x.norm()
    """
    editor.open("net.py", source)
    assert [each.code for each in await editor.faults("net.py")] == ["unused"]
    await until(lambda: len(editor.client.diagnostics[editor.uri("net.py")]) == 2)
    assert "evidence: in eval mode, changing sample 0" in (await editor.faults("net.py"))[1].message


def is_running(number):
    try:
        return ") Z " not in Path(f"/proc/{number}/stat").read_text()
    except OSError:
        return False


async def hanging(editor):
    """The processes of the job and of its worker."""
    editor.write(
        "pyproject.toml", '[tool.modelviz]\nmodels = ["net.py", "other.py"]\nallow-write = ["pids"]\n'
    )
    editor.open("net.py", HANGS)
    await until(lambda: list(editor.folder.glob("pids/*")))
    return next(editor.folder.glob("pids/*")).name.split("-")


@on_linux
async def test_a_hang_is_cancelled_by_the_next_save_and_a_crash_is_reported(editor):
    job, worker = await hanging(editor)
    editor.open("m.yaml", MODEL)
    assert await editor.hinted("m.yaml") and await editor.hinted("net.py") == []
    editor.change("net.py", "time.sleep(600)", "os.abort()")
    editor.save("net.py")
    assert ["crashed" in fault.message for fault in await editor.faults("net.py")] == [True]
    assert not is_running(job) and is_running(worker)
    editor.change("net.py", "os.abort()", "print('to standard output')")
    editor.save("net.py")
    assert await editor.faults("net.py") == []
    assert await editor.hinted("net.py") == ['model = mv.Dense(2)(mv.Input("x", "f32[1, 4]")) «f32[1, 2]»']


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
async def test_no_worker_outlives_the_server(tmp_path, is_killed):
    editor = Editor(await started(tmp_path), tmp_path)
    processes = await hanging(editor)
    if is_killed:
        editor.client._server.kill()
    else:
        editor.open("other.py", MARKS)
        assert await editor.faults("other.py")  # from a second worker
        await editor.client.shutdown_session()
    await editor.client.stop()
    await until(lambda: not any(map(is_running, processes)))


async def test_a_hang_is_ended_in_time(tmp_path):
    editor = Editor(await started(tmp_path, "--timeout", "0.5"), tmp_path)
    editor.write("pyproject.toml", '[tool.modelviz]\nmodels = ["net.py"]\n')
    editor.open("net.py", HANGS)
    assert ["still running after 0.5 s" in fault.message for fault in await editor.faults("net.py")] == [True]
    await editor.client.shutdown_session()
    await editor.client.stop()


@on_linux
@pytest.mark.slow
async def test_memory_is_flat_over_500_edits(editor):
    def megabytes():
        pages = Path(f"/proc/{editor.client._server.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE") / 1e6

    editor.open("m.yaml", (SAMPLES / "cnn.yaml").read_text().replace("filters: 32", "filters: 1000"))
    used = []
    for number in range(1000, 1600):
        editor.change("m.yaml", f"filters: {number}", f"filters: {number + 1}")
        await editor.faults("m.yaml")
        await editor.hinted("m.yaml")
        used.append(megabytes())
    assert used[-1] - used[99] < 3, used[::50]
