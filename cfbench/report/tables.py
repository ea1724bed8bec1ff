"""A table: how it is cut to fit the page, and its CSV and LaTeX files, in which text stays text."""

import csv
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cfbench.report.wording import notes, numbers, p_value

PAGE_WIDTH = 88  # in digits, of a window of 800 pixels
LONGEST_WORD = 24  # in letters; the page breaks longer ones
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # or a row's first would join the \\ before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
        "∞": r"$\infty$",
        "\n": " ",
    }
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "α": r"$\alpha$", "β": r"$\beta$"}
)


@dataclass(frozen=True)
class NumberCell:
    """Numbers as they are shown, with their full values for CSV, by what each adds to the column's name."""

    text: str
    values: dict[str, float] = field(default_factory=dict)
    exponent: str = ""

    @property
    def lines(self) -> list[str]:
        """The page may put an interval under its mean, but breaks numbers nowhere else."""
        return self.text.replace(" [", "\n[").splitlines()

    def __str__(self) -> str:
        return f"{self.text}**{self.exponent}" if self.exponent else self.text


Row = dict[str, str | NumberCell]


@dataclass(frozen=True)
class Table:
    """Rows of cells by column. A column that a row lacks is blank there."""

    name: str
    caption: str
    rows: list[Row]
    folded: bool = False  # too long to be shown until asked for
    heads: tuple[str, ...] = ("Group", "Learner")  # the columns that say what a row is of
    kept: tuple[str, ...] = ("Learner",)  # those that the page shows even if they have one value

    @property
    def columns(self) -> list[str]:
        """Those with something in them."""
        filled = {column for row in self.rows for column, cell in row.items() if cell}
        return [
            column for column in dict.fromkeys(key for row in self.rows for key in row) if column in filled
        ]

    @property
    def notes(self) -> list[str]:
        """What the marks in it mean."""
        return notes([*self.columns, *(str(cell) for row in self.rows for cell in row.values())])

    @cached_property
    def common(self) -> dict[str, str]:
        """The columns that have one value, which the page states once instead."""
        values = {column: {str(row.get(column, "")) for row in self.rows} for column in self.columns}
        same = {
            column: each.pop()
            for column, each in values.items()
            if len(each) == 1 and column not in self.kept
        }
        return same if len(self.rows) > 1 and len(same) < len(values) else {}

    @property
    def parts(self) -> list[list[str]]:
        """The other columns, in as few parts as fit the page. Each part begins with the heads."""
        widths = {column: self._width(column) for column in self.columns if column not in self.common}
        heads = [column for column in widths if column in self.heads]
        others = np.array([column for column in widths if column not in self.heads], object)
        for count in range(1, max(1, len(others)) + 1):
            parts = [[*heads, *part] for part in np.array_split(others, count)]
            if all(sum(widths[column] for column in part) <= PAGE_WIDTH for part in parts):
                break
        return parts

    def is_numeric(self, column: str) -> bool:
        """Whether it is aligned to the right."""
        return any(isinstance(row.get(column), NumberCell) for row in self.rows)

    def _width(self, column: str) -> int:
        """The least that it needs, with its padding, if text wraps but not into slivers."""
        widths = [min(len(word), LONGEST_WORD) for word in column.split()]
        for cell in (row.get(column, "") for row in self.rows):
            if isinstance(cell, NumberCell):
                widths += [len(line + cell.exponent) for line in cell.lines]
            else:
                widths += [len(cell) // 4, *(min(len(word), LONGEST_WORD) for word in cell.split())]
        return 2 + max(widths, default=0)


def estimate_cell(mean: float, sem: float) -> NumberCell | str:
    """A mean ± its standard error, or a blank where there is no mean."""
    if not math.isfinite(mean):
        return ""
    return NumberCell(" ± ".join(numbers(mean, sem)[: 1 + math.isfinite(sem)]), {"": mean, " sem": sem})


def interval_cell(mean: float, low: float, high: float) -> NumberCell | str:
    """A mean with its interval in brackets, or a blank where there is no mean."""
    if not math.isfinite(mean):
        return ""
    text = (
        ("{} [{}, {}]" if not math.isnan(low) else "{}").format(*numbers(mean, low, high)).replace("inf", "∞")
    )
    return NumberCell(text, {"": mean, " low": low, " high": high})


def p_cell(p: float) -> NumberCell:
    """A p-value, of which NaN means that there was no test."""
    return NumberCell(p_value(p), {"": p})


def value_cell(value: Any) -> NumberCell | str:
    """A config's value. A small number that is a whole or half power of two is shown as one.

    >>> value_cell(2**-10.5).exponent, value_cell(0.01).text
    ('-10.5', '0.01')
    """
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if 0 < value < 0.25 and abs(2 * (power := math.log2(value)) - round(2 * power)) < 1e-9:
        return NumberCell("2", {"": value}, f"{power:g}")
    return NumberCell(f"{value:g}", {"": value})


def write_csv(table: Table, path: Path) -> None:
    """Every column, with numbers in full. A row that has marks is followed by their meaning, under Marks."""
    records = []
    for row in table.rows:
        record: dict[str, Any] = {}
        for column in table.columns:
            if isinstance(cell := row.get(column, ""), NumberCell):
                record |= {column + part: "" if math.isnan(x) else x for part, x in cell.values.items()}
            else:
                record[column] = _inert(cell)
        records.append(record)
    named = [*dict.fromkeys(key for record in sorted(records, key=len, reverse=True) for key in record)]
    if table.notes:
        records = [
            record | {"Marks": " ".join(notes(map(str, [*record, *record.values()])))} for record in records
        ]
        named.append("Marks")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, named))
        writer.writerows([record.get(column, "") for column in named] for record in records)


def write_latex(table: Table, path: Path) -> None:
    """A `tabular` for the booktabs package, with the meaning of any marks under it."""
    columns = table.columns
    lines = [" & ".join(_latex(row.get(column, "")) for column in columns) + r" \\" for row in table.rows]
    alignment = "".join("r" if table.is_numeric(column) else "l" for column in columns)
    header = " & ".join(map(_latex, columns)) + r" \\"
    body = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *lines, r"\bottomrule"]
    body += [
        rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {_latex(note)}}} \\" for note in table.notes
    ]
    path.write_text("\n".join([*body, r"\end{tabular}", ""]), encoding="utf-8")


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def _latex(cell: str | NumberCell) -> str:
    if isinstance(cell, str):
        return cell.translate(LATEX)
    if cell.exponent:
        return f"${cell.text}^{{{cell.exponent}}}$"
    return cell.text.translate(LATEX).replace("-", "$-$")
