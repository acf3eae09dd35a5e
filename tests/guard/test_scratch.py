"""The guard's temporary folder goes with the process that made it."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, os, tempfile
from modelviz.graphlib.guard.guard import guarded

def job():
    with guarded():
        folder = tempfile.gettempdir()
    print(folder, flush=True)

child = multiprocessing.get_context("fork").Process(target=job)
child.start()
child.join()
job()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_neither_a_program_nor_its_fork_leaves_a_folder(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    used = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).split()
    assert len(set(used)) == 2 and all(each.startswith(os.path.realpath(tmp_path)) for each in used)
    assert not os.listdir(tmp_path)
