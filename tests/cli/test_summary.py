import os
import pty
import subprocess

from modelviz.render.listings.summary import totals
from modelviz.render.listings.summary_rows import Outline
from support import SAMPLES, need_module, process, report_of, report_of_text


def rows(report, depth=None):
    return {row.name: row for row in Outline(report, depth).rows()}


def test_the_totals_of_a_small_model():
    report = report_of_text("""
        framework: torch
        inputs:
          x: f32[batch, 8]
        layers: [{op: dense, units: 4}, batch_norm, {op: dense, units: 2, trainable: false}]
    """)
    figures = dict(totals(report))
    assert figures["Trainable parameters"] == str(8 * 4 + 4 + 2 * 4)
    assert figures["Multiply-adds"] == f"{8 * 4 + 4 * 2}*batch"
    assert figures["Activation memory"] == f"{4 * (4 + 4 + 2)}*batch bytes"
    assert rows(report)["dense_1"].costs[:2] == (0, 10)


def test_a_repeat_counts_every_copy_and_lists_one():
    listed = rows(report_of(SAMPLES / "gpt2.yaml"))
    assert listed["decoder × 12"].costs.trainable == 12 * 7_087_872
    assert listed["up"].costs.trainable == 768 * 3072 + 3072
    assert "up" not in rows(report_of(SAMPLES / "gpt2.yaml"), depth=1)


def test_an_imported_models_identical_blocks_are_listed_once():
    nn = need_module("torch").nn

    def block(width):
        return nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, 8))

    report = report_of(nn.Sequential(block(16), block(16), block(16), block(32)), {"input": "f32[2, 8]"})
    listed = [(row.depth, row.name, row.costs.trainable) for row in Outline(report, None).rows()]
    assert listed[1:] == [
        (0, "0–2 × 3", 3 * 280),
        *[(1, "0", 144), (1, "1", 0), (1, "2", 136)],
        (0, "3", 552),
        *[(1, "0", 288), (1, "1", 0), (1, "2", 264)],
    ]


def test_a_wide_terminal_shows_what_a_file_gets():
    model = SAMPLES / "sentiment.json"
    reader, writer = pty.openpty()
    environment = {**os.environ, "COLUMNS": "200", "NO_COLOR": "1"}
    process("summary", model, capture_output=False, stdout=writer, stderr=subprocess.DEVNULL, env=environment)
    shown = os.read(reader, 100_000).decode()
    os.close(reader), os.close(writer)
    assert "49,408" in shown
    assert [line.rstrip() for line in shown.splitlines()] == process("summary", model).stdout.splitlines()


def test_forced_colour_reaches_a_piped_summary():
    environment = {**os.environ, "FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm"}
    assert "\x1b[" in process("summary", SAMPLES / "cnn.yaml", env=environment).stdout
