import os
import pty
import subprocess

import pytest

from modelviz.render.summary.rows import Outline
from modelviz.render.summary.table import totals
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
    assert figures["Multiply-adds"] == f"{8 * 4 + 4 * 2} a sample"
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


def test_near_copies_are_listed_once_with_their_windows():
    nn = need_module("torch").nn

    class Block(nn.Module):
        def __init__(self, rate):
            super().__init__()
            self.conv = nn.Conv2d(8, 8, 3, padding=rate, dilation=rate)

        def forward(self, x):
            return x + self.conv(x).relu()

    stack = nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), *(Block(2**n) for n in range(5)))
    listed = rows(report_of(stack, {"input": "f32[batch, 3, 64, 64]"}))
    assert (listed["0"].op, listed["1–5 × 5"].op) == (
        "Conv2d 7×7, 3 → 8, stride 2",
        "Block, dilation 1 to 16",
    )
    assert (
        listed["1–5 × 5"].costs.multiply_adds
        == 5 * listed["conv"].costs.multiply_adds
        == 5 * 32 * 32 * 8 * 8 * 9
    )


@pytest.mark.parametrize(
    ("template", "total"),
    [
        ("f32[batch, 4000]", "16.0 M a sample (16,000,000*batch in all)"),
        ("f32[8, 4000]", "16.0 M a sample (128,000,000 in all)"),
        ("f32[batch, seq, 4000]", "16,000,000*seq a sample"),
        ("f32[time, 4000]", "16,000,000*time"),
        ("f32[4000]", "16.0 M (16,000,000 in all)"),
    ],
)
def test_multiply_adds_are_for_a_sample_where_there_is_a_batch(template, total):
    model = f"framework: torch\ninputs: {{x: '{template}'}}\nlayers: [{{op: dense, units: 4000}}]"
    assert dict(totals(report_of_text(model)))["Multiply-adds"] == total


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
