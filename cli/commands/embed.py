"""`modelviz embed`."""

from __future__ import annotations

import codecs
import hashlib
import os
from pathlib import Path, PurePath

import click

from modelviz.cli.figure import Figure, read_figure
from modelviz.cli.options import timeout_option
from modelviz.cli.terminal.output import complain, show
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.naming import read_name, stem_of
from modelviz.graphlib.load.target import require_path
from modelviz.render.files import require_ours, require_output_name, require_writable, write_whole
from modelviz.render.markers import BadMarker, Document, Marker, link
from modelviz.render.picture.draw import SUFFIXES, Picture
from modelviz.render.picture.view import Options
from modelviz.render.text.diagnostics import diagnostics_text, verdict
from modelviz.render.text.styled import printable

_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@click.command("embed")
@click.argument("documents", metavar="DOC.md...", nargs=-1, required=True, type=click.Path())
@click.option("--check", is_flag=True, help="Write nothing, and exit with 1 if a diagram is stale.")
@timeout_option
def command(documents: tuple[str, ...], check: bool, timeout: float | None) -> None:
    """Refresh the diagrams that Markdown files mark.

    A marker takes the arguments of render, with paths relative to the document. With --format table it gives
    the summary.

    \b
        <!-- modelviz models/gpt2.yaml --format mermaid -->
        <!-- /modelviz -->
    """
    run = _Run(check, timeout)
    for path in dict.fromkeys(documents):
        try:
            run.refresh(path)
        except BadMarker as error:
            run.fail(2, f"{path}:{error.line}: {error}")
        except ModelvizError as error:
            run.fail(2, str(error))
    if not run.status:
        _say(f"{counted(run.count, 'diagram')} up to date" if run.count else "no markers found")
    raise SystemExit(run.status)


class _Run:
    def __init__(self, check: bool, timeout: float | None) -> None:
        self.check = check
        self._timeout = timeout
        self.status = 0
        self.count = 0
        self._reports: dict[object, Report] = {}
        self._claims: dict[str, tuple[str, str]] = {}
        """For each picture file, its fingerprint and the marker that asked for it first."""

    def fail(self, status: int, message: str) -> None:
        complain(message)
        self.status = max(self.status, status)

    def refresh(self, path: str) -> None:
        """Nothing is written until every marker of the document has been drawn."""
        document = Document(_read(path)[0])
        contents: dict[str, str] = {}
        files: dict[str, bytes] = {}
        sound = True
        for marker in document.markers:
            place = f"{path}:{marker.line}"
            try:
                content = self._content(marker, os.path.dirname(path), place, files)
            except ModelvizError as error:
                self.fail(2, f"{place}: {error}")
                sound = False
                continue
            if content is None or document.holds(marker, content):
                continue
            contents[marker.arguments] = content
            if self.check:
                self.fail(1, f"{place}: the diagram is stale; run this without --check to refresh it")
        self.count += len(document.markers)
        if self.check or not sound:
            return
        for target in (*files, path) if contents else files:
            require_writable(target)
        for target, data in files.items():
            write_whole(target, data)
            _say(f"wrote {target}")
        if contents:
            _fill(path, contents)
            _say(f"wrote {path}")

    def _content(self, marker: Marker, folder: str, place: str, files: dict[str, bytes]) -> str | None:
        """What belongs between the markers, if the model can be drawn. A stale picture is added to `files`."""
        figure = read_figure(marker.arguments, folder)
        report = self._report(
            figure._replace(timeout=self._timeout) if figure.timeout is None else figure, place
        )
        if not report.model.parsed:
            return None
        picture = Picture(report, figure.options)
        inline = figure.markdown(picture)
        if inline and not figure.output:
            return inline
        target = figure.output or _beside_the_model(figure, folder)
        self._claim(target, picture, place)
        if not picture.is_at(target):
            if self.check:
                state = "stale" if os.path.exists(target) else "missing"
                self.fail(1, f"{place}: {target} is {state}; run this without --check to draw it")
            else:
                require_output_name(target)
                require_ours(target, "remove it, or name another file with -o")
                files[target] = picture.data
        address = PurePath(os.path.relpath(target, folder or ".")).as_posix()
        if figure.options.format == "html":
            return link(f"Explore {report.model.name}", address)
        if figure.options.format == "pdf":
            return link(f"Diagram of {report.model.name}", address)
        return inline or "!" + link(f"Diagram of {report.model.name}", address)

    def _report(self, figure: Figure, place: str) -> Report:
        """A model is checked once, however many markers show it."""
        key = figure.model, figure.inputs, figure.settings
        new = key not in self._reports
        report = self._reports[key] = figure.report() if new else self._reports[key]
        if figure.fails(report) or (
            new and not figure.exit_zero and (report.diagnostics or report.unchecked)
        ):
            show([*diagnostics_text(report), *verdict([report])], err=True)
        if not report.model.parsed:
            self.fail(1, f"{place}: {figure.source} can't be read, so its diagram is left as it was")
        elif bug := report.our_bug:
            self.fail(2, f"{place}: {bug.message}")
        elif figure.fails(report):
            self.fail(
                1, f"{place}: the model has errors; to show them on purpose, add --exit-zero to the marker"
            )
        return report

    def _claim(self, target: str, picture: Picture, place: str) -> None:
        if PurePath(target).suffix.lower() not in SUFFIXES:
            kinds = ", ".join(SUFFIXES)
            raise ModelvizError(f"won't write a picture to {target}: -o needs one of the extensions {kinds}")
        stamp, first = self._claims.setdefault(os.path.realpath(target), (picture.stamp, place))
        if stamp != picture.stamp:
            raise ModelvizError(f"{first} draws another picture to {target}; name a different file with -o")


def _fill(path: str, contents: dict[str, str]) -> None:
    """Put each content under the markers with its arguments, in the document as it is now.

    It is read again because it may have been edited while the models were checked.
    """
    text, encoding = _read(path)
    document = Document(text)
    stale = {
        marker: contents[marker.arguments]
        for marker in document.markers
        if marker.arguments in contents and not document.holds(marker, contents[marker.arguments])
    }
    write_whole(path, document.filled(stale).encode(*encoding), was=text.encode(*encoding))


def _beside_the_model(figure: Figure, folder: str) -> str:
    """Where `render` would put it, with a tag for any options, so that two views of a model don't clash."""
    named = read_name(figure.model)
    name = named.member if named.kind == "python" else None
    usual = Options(figure.options.format, theme="light")._asdict()
    given = figure.options._replace(theme=figure.options.theme or "light")._asdict()
    changed = [
        f"{key}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for key, value in given.items()
        if value != usual[key]
    ]
    chosen = [*changed, *figure.inputs, *figure.settings]
    if "(" in (named.member or "") or (named.kind == "hub" and "@" in named.source):
        chosen.append(named.member or named.source)  # two calls may differ only in their arguments
    name = name and name.partition("(")[0]
    tag = hashlib.sha256(ascii(chosen).encode()).hexdigest()[:6] if chosen else None
    return "-".join(filter(None, (stem_of(figure.model, folder), name, tag))) + f".{figure.options.format}"


def _read(path: str) -> tuple[str, tuple[str, str]]:
    """The text, and the encoding and error handler that give the same bytes back."""
    require_path(path)
    if not os.path.isfile(path):
        raise ModelvizError(f"{path} is not a file; name the Markdown files themselves")
    try:
        data = Path(path).read_bytes()
        wide = _UTF_16.get(data[:2])
        encoding = (wide, "surrogatepass") if wide else ("utf-8", "surrogateescape")
        return data.decode(*encoding), encoding
    except OSError as error:
        raise ModelvizError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ModelvizError(f"can't read {path}: it begins as UTF-16, but isn't") from None


def _say(message: str) -> None:
    show([(f"{printable(message)}\n", "")], err=True)
