"""What one Python model does to its process reaches neither the report nor the other models."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from modelviz import ModelvizError
from modelviz.cli.worker.client import Worker
from modelviz.graphlib.frontends.common.request import Request
from support import cli, need_module, process

MODEL = '\nimport modelviz as mv\nmodel = mv.Model(mv.Dense(2)(mv.Input("x", "f32[b, 3]")))\n'

HARMLESS = """
import os; os.chdir("/")
import os; os.system("echo from a child")
import os; os.write(1, b"from C")
import atexit; atexit.register(print, "at exit")
import sys; sys.stdout.close()
import threading, time; threading.Thread(target=time.sleep, args=(600,)).start()
import subprocess; subprocess.Popen(["sleep", "600"])
import os, json; os.environ["POISON"] = "1"; json.dumps = None
import argparse; parser = argparse.ArgumentParser(); parser.add_argument("--lr", default=1); parser.parse_args()
""".strip().splitlines()

FATAL = {
    "import os; os._exit(0)": "ended its process, with status 0",
    "import ctypes; ctypes.string_at(0)": "crashed: Segmentation fault",
    "while True: pass": "still running after 2 s",
    "import os; os.system('sleep 600')": "still running after 2 s",
    "raise KeyboardInterrupt": "was ended by KeyboardInterrupt",
}


def check_beside_another(write, first):
    write("first.py", first + MODEL)
    write("second.py", "import os; assert 'POISON' not in os.environ" + MODEL)
    run = process("check", "first.py", "second.py", "--format=json", "--timeout=2", timeout=60)
    return run, {model["path"]: model["diagnostics"] for model in json.loads(run.stdout)["models"]}


@pytest.mark.parametrize("code", HARMLESS)
def test_the_report_is_whole(write, code):
    run, models = check_beside_another(write, code)
    assert (run.returncode, models) == (0, {"first.py": [], "second.py": []})


@pytest.mark.parametrize("code", FATAL)
def test_a_crash_or_a_hang_costs_only_its_own_model(write, code):
    run, models = check_beside_another(write, code)
    assert (run.returncode, models) == (2, {"second.py": []})
    assert run.stderr.startswith("error: first.py ")
    assert FATAL[code] in run.stderr


def test_an_exit_is_an_error_of_that_model(write):
    run, models = check_beside_another(write, "import sys; sys.exit(0)")
    assert (run.returncode, models["first.py"][0]["code"], models["second.py"]) == (1, "python", [])


@pytest.mark.parametrize("command", ["render a.py", "summary a.py", "diff a.py a.py", "embed page.md"])
def test_every_command_takes_a_timeout(write, command):
    write("a.py", "while True: pass")
    write("page.md", "<!-- modelviz a.py -->\n<!-- /modelviz -->\n")
    result = cli(*command.split(), "--timeout", "0.2")
    assert result.exit_code == 2
    assert "still running after 0.2 s" in result.stderr


def test_a_chdir_does_not_move_what_embed_writes(write):
    write("models/net.py", "import os; os.chdir(os.path.dirname(os.path.abspath(__file__)))" + MODEL)
    write("models/README.md", "Notes")
    write("README.md", "<!-- modelviz models/net.py --format mermaid -->\n<!-- /modelviz -->\n")
    assert cli("embed", "README.md").exit_code == 0
    assert Path("models/README.md").read_text() == "Notes"
    assert "flowchart" in Path("README.md").read_text()


def is_running(number):
    try:
        return Path(f"/proc/{number}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_worker_outlives_a_command_that_is_killed(write):
    write("a.py", "import os\nprint(os.getpid(), os.getppid())\nwhile True: pass")
    command = [Path(sys.executable).with_name("modelviz"), "check", "a.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        workers = run.stderr.readline().split()
        assert all(map(is_running, workers))
        os.kill(run.pid, signal.SIGKILL)
        assert run.stderr.read() == ""  # which ends once they have closed it
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, workers))


def test_without_fork_each_model_gets_a_new_process(write):
    worker = Worker(can_fork=False)
    assert worker.check(write("a.py", MODEL), Request()).parameters == 8
    with pytest.raises(ModelvizError, match="still running"):
        worker.check(write("b.py", "while True: pass"), Request(), 0.2)
    with pytest.raises(ModelvizError, match="status 3"):
        worker.check(write("c.py", "import os; os._exit(3)"), Request())
    assert worker.check("a.py", Request()).ok


def test_a_users_own_class_and_a_loaded_file_come_back_whole(write):
    own = (
        "import modelviz as mv\nclass Wide(mv.Dense): pass\nmodel = Wide(9)(mv.Input('x', 'f32[..., ?, 3]'))"
    )
    assert "f32[..., ?, 9]" in cli("summary", write("own.py", own)).stdout
    write("net.yaml", "vars: {n: 4}\ninputs: {x: 'f32[1, 2]'}\nlayers: [{op: dense, units: n}]")
    loads = write("loads.py", "import modelviz as mv\nmodel = mv.load('net.yaml')")
    assert "gives f32[1, 4]" in cli("check", loads).stdout


@pytest.mark.slow
def test_a_small_module_needs_neither_sympy_nor_the_compiler_and_leaves_the_compiler_working():
    need_module("torch")
    script = """if True:
        import sys, torch, modelviz as mv
        from torch import nn
        net = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1352, 2))
        print(*mv.check(net, "f32[batch, 1, 28, 28]").outputs.values(), mv.check(net, "f32[2, 1, 9, 9]").ok)
        print({"sympy", "torch._dynamo"} & set(sys.modules))
        class Compiles(nn.Module):
            def forward(self, x):
                return torch.compile(lambda x: net(x).sin())(x)
        print(*mv.check(Compiles(), "f32[2, 1, 28, 28]").outputs.values())
        graphs = []
        compiled = torch.compile(net, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
        compiled(torch.ones(2, 1, 28, 28))
        print(len(graphs))
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["f32[batch, 2] False", "set()", "f32[2, 2]", "1"], result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the worker forks only there")
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGHUP", 129), ("SIGKILL", -9)])
def test_a_command_that_is_ended_leaves_no_folder(write, tmp_path_factory, name, status):
    write("slow.py", "import time; print('running'); time.sleep(600)")
    temporary = tmp_path_factory.mktemp("temporary")
    with subprocess.Popen(
        [Path(sys.executable).with_name("modelviz"), "check", "slow.py", "--allow-write=out"],
        env={**os.environ, "TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as run:
        assert run.stderr.readline() == b"running\n"
        assert os.listdir(temporary) and os.path.isdir("out")
        run.send_signal(getattr(signal, name))
        assert (run.stderr.read(), run.wait()) == (b"", status)  # the worker has closed it too
    assert (os.listdir(temporary), os.path.exists("out")) == ([], False)
