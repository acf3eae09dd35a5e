"""A real Neovim, set up with the lines in the docs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, need_program

SCRIPT = """
local function wait(condition) assert(vim.wait(60000, condition, 10)) end
local function faults() return vim.diagnostic.get(0) end
local function hints() return vim.lsp.inlay_hint.get({ bufnr = 0 }) end
vim.cmd.edit("m.yaml")
wait(function() return #hints() == 1 end)
local hint = hints()[1].inlay_hint
vim.cmd("%s/units/untis/")
wait(function() return #faults() == 1 end)
local fault = faults()[1]
local marked = vim.api.nvim_buf_get_text(0, fault.lnum, fault.col, fault.end_lnum, fault.end_col, {})[1]
vim.api.nvim_win_set_cursor(0, { fault.lnum + 1, fault.col })
vim.lsp.buf.code_action({ apply = true })
wait(function() return #faults() == 0 end)
vim.cmd("silent write fixed.yaml")
io.stdout:write(vim.json.encode({ hint.label, fault.code, marked }))
"""


@pytest.mark.slow
def test_hints_faults_and_a_quick_fix(write, tmp_path):
    write("init.lua", re.search(r"(?s)```lua\n(.*?)```", (ROOT / "docs/editor.md").read_text("utf-8"))[1])
    text = 'inputs:\r\n  x: f32[4, 8]\r\nlayers:\r\n  - {label: "é😀", op: dense, units: 2}\r\n'.encode()
    Path("m.yaml").write_bytes(text)
    places = {f"XDG_{kind}_HOME": str(tmp_path / "home") for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
    result = subprocess.run(
        [
            need_program("nvim"),
            "--headless",
            "-u",
            "init.lua",
            "-c",
            f"luafile {write('script.lua', SCRIPT)}",
            "-c",
            "qa!",
        ],
        env={
            **os.environ,
            **places,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        },
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert json.loads(result.stdout or "null") == ["f32[4, 2]", "unknown-option", "untis: 2"], result.stderr
    assert Path("fixed.yaml").read_bytes() == text
