import pytest

from support import SAMPLES, cli, need_module, need_program

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = need_program("chromium")
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a local file. The test fails if its script raises, or if it asks for anything else."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    context.set_default_timeout(20_000)
    trouble = []

    def open_file(path):
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("console", lambda said: said.type == "error" and trouble.append(said.text))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on(
            "request",
            lambda request: request.url.partition("#")[0] != path.as_uri() and trouble.append(request.url),
        )
        page.goto(path.as_uri())
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return page

    yield open_file
    context.close()
    assert trouble == []


@pytest.fixture
def drawn(tmp_path):
    """The page of a sample, or of a model file's text."""

    def render(model, *flags):
        path, page = SAMPLES / model, tmp_path / "page.html"
        if "\n" in model:
            path = tmp_path / "model.yaml"
            path.write_text(model, encoding="utf-8")
        result = cli("render", path, "-o", page, "--exit-zero", *flags)
        assert result.exit_code == 0, result.stderr
        return page

    return render
