"""Times `modelviz check .` on a project of small models: python benchmarks/project_cost.py [MODELS]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = """
from torch import nn

class Net{n}(nn.Module):
    def __init__(self, width, classes=10):
        super().__init__()
        self.body = nn.Sequential({layers})
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head({result})

if __name__ == "__main__":
    Net{n}({width})
"""
KINDS = [
    ("nn.Linear(20, width), nn.ReLU(), nn.Dropout(0.1)", "self.body(x)"),
    ("nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU()", "self.body(x).mean((2, 3))"),
    ("nn.Embedding(99, 16), nn.GRU(16, width, batch_first=True)", "self.body(x)[0][:, -1]"),
]


def seconds(*command):
    start = time.perf_counter()
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, said


def main(count):
    for n in range(count):
        layers, result = KINDS[n % len(KINDS)]
        Path(f"net{n}.py").write_text(MODEL.format(n=n, layers=layers, result=result, width=16 + n))
    check, rounds = (Path(sys.executable).with_name("modelviz"), "check", "."), []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as os.environ["MODELVIZ_CACHE"]:
            (importing, _), (cold, said), (warm, _) = (
                seconds(*command) for command in ((sys.executable, "-c", "import torch"), check, check)
            )
        assert f"{count} of {count} modules" in said, said
        rounds.append((importing, cold / importing, warm / importing))
    print("T = {:.2f} s; cold {:.2f} T; unchanged {:.2f} T".format(*map(statistics.median, zip(*rounds))))


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
