import random
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """The results for a project's modules are not kept in the developer's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODELVIZ_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    """A test draws the same numbers in every run, whatever ran before it. A script in its own process seeds itself."""
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Moves into an empty project, and gives a function that puts a file there."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    for name in "GITHUB_WORKSPACE", "GITHUB_STEP_SUMMARY", "FORCE_COLOR", "NO_COLOR":
        monkeypatch.delenv(name, raising=False)

    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write


@pytest.fixture
def models(write):
    """One model of each outcome."""
    start = "inputs:\n  x: f32[4, 8]\nlayers:\n"
    write("good.yaml", start + "  - {op: dense, units: 2}\n")
    write("bad.yaml", start + "  - {op: embedding, vocab_size: 9, embedding_size: 2}\n")
    write("warned.yaml", start + "  - {op: dense, units: 1}\n  - squeeze\n")
    write("unchecked.yaml", start + "  - relu\n  - custom\n")
    write("malformed.yaml", start + "  - {op: relu\n")
    return ["good.yaml", "bad.yaml", "warned.yaml", "unchecked.yaml", "malformed.yaml"]
