"""Writing a report's folder: one page that holds everything, and a file for each table and figure."""

import base64
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
from filelock import FileLock

from cfbench.analysis.ranking import by_group
from cfbench.report import answer
from cfbench.report.canvas import Palette, Plot, style
from cfbench.report.figures import (
    curves_plot,
    intervals_plots,
    selection_plot,
    sensitivity_plot,
    violins_plot,
)
from cfbench.report.means import jobs_table, means_table, tuning_tables
from cfbench.report.sections import Appendix, Exhibit, Section, usual_exhibits
from cfbench.report.tables import Table, write_csv, write_latex

DPI = 150
MOST_LINES = 12
FIGURES = {
    "curves": curves_plot,
    "sensitivity": sensitivity_plot,
    "violins": violins_plot,
}

Item = Table | Plot | str  # text says why something is absent


def write_report(
    results_dir: Path,
    name: str,
    title: str,
    about: str,
    sections: Sequence[Section],
    appendices: Sequence[Appendix] = (),
) -> Path:
    """Returns the page. An earlier report of that name stays until this one is whole."""
    folder = results_dir / "reports" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        draft = Path(scratch) / "report"
        draft.mkdir()
        with style():
            content = _content(Files(draft), sections, appendices)
        (draft / "index.html").write_text(_page(title=title, about=about, **content), encoding="utf-8")
        with FileLock(folder.parent / ".lock"):
            if folder.exists():
                shutil.rmtree(folder)
            draft.rename(folder)
    return folder / "index.html"


class Files:
    """Saves tables and figures under names that are safe and distinct, and describes them for the page."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stems: set[str] = set()

    def save(self, found: Iterable[Item | None], prefix: str = "") -> list[dict[str, Any]]:
        blocks: list[dict[str, Any]] = []
        for item in found:
            if isinstance(item, Plot):
                blocks.append(self._plot(item, self._stem(prefix, item.name)))
            elif isinstance(item, Table) and item.rows:
                stem = self._stem(prefix, item.name)
                write_csv(item, self.folder / f"{stem}.csv")
                write_latex(item, self.folder / f"{stem}.tex")
                blocks.append({"table": item, "stem": stem})
            elif isinstance(item, str):
                blocks.append({"note": item})
        return blocks

    def _plot(self, plot: Plot, stem: str) -> dict[str, Any]:
        picture = self.folder / f"{stem}.png"
        plot.figure.savefig(picture, dpi=DPI)
        plot.figure.set_layout_engine("none")  # laying out once is enough
        plot.figure.savefig(self.folder / f"{stem}.pdf", dpi=2 * DPI, metadata={"CreationDate": None})
        png = base64.b64encode(picture.read_bytes()).decode()
        inches = plot.figure.get_figwidth()
        return {"name": plot.name, "caption": plot.caption, "png": png, "inches": inches, "stem": stem}

    def _stem(self, prefix: str, name: str) -> str:
        stem = plain = re.sub(r"[^a-z0-9]+", "_", f"{prefix} {name}".lower()).strip("_")[:100] or "exhibit"
        count = 1
        while stem in self.stems:
            count += 1
            stem = f"{plain}_{count}"
        self.stems.add(stem)
        return stem


def _content(files: Files, sections: Sequence[Section], appendices: Sequence[Appendix]) -> dict[str, Any]:
    palette = Palette([each.choices["optimizer"] for section in sections for each in section.evaluations])
    for appendix in appendices:
        for name, text in appendix.files.items():
            (files.folder / name).write_text(text, encoding="utf-8", newline="")
            files.stems.add(Path(name).stem)
    tables = [answer.ranks_table(sections), answer.leaders_table(sections), answer.reversals_table(sections)]
    return {
        "findings": answer.findings(sections)
        + [(section.title, sentence) for section in sections for sentence in section.findings],
        "question": "Who forgets least" if any(each.rankings for each in sections) else "What was found",
        "cautions": [caution for section in sections for caution in answer.cautions(section)],
        "answer": files.save(tables),
        "appendices": [(each, files.save(each.tables)) for each in appendices],
        "sections": [(each, files.save(_items(each, palette), each.name)) for each in sections],
    }


def _page(**content: Any) -> str:
    loader = jinja2.PackageLoader("cfbench.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("page.html").render(version=metadata.version("cfbench"), **content)


def _items(section: Section, palette: Palette) -> Iterator[Item | None]:
    yield from intervals_plots(section, palette)
    for exhibit in section.exhibits or usual_exhibits(section):
        yield from _exhibit(exhibit, section, palette) if isinstance(exhibit, Exhibit) else [exhibit]
    yield selection_plot(section.evaluations, palette)
    yield from tuning_tables(section)
    yield answer.pairs_table(section.rankings)
    yield jobs_table(section.evaluations)


def _exhibit(exhibit: Exhibit, section: Section, palette: Palette) -> Iterator[Item]:
    pool = section.swept if exhibit.kind == "sensitivity" and section.swept else section.evaluations
    evaluations = exhibit.among(pool)
    absent = "is left out: no result of this run has what it shows."
    if exhibit.kind == "table" or not evaluations:
        yield means_table(exhibit, evaluations) or f"{exhibit.name} {absent}"
        return
    for group, members in by_group(evaluations).items():
        own = exhibit.in_group(group)
        if len(members) > MOST_LINES:
            yield f"{own.name} is left out: it would have {len(members)} lines. Report fewer learners."
        else:
            yield FIGURES[exhibit.kind](own, members, palette) or f"{own.name} {absent}"
