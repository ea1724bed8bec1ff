"""What a report is made from: sections, as a study lays them out or as plain results suggest them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, Self

import pydantic.dataclasses
from pydantic import ConfigDict

from cfbench.analysis.names import split_phase
from cfbench.analysis.ranking import Evaluation, Ranking, by_group, rank, ranked_summaries, summary_names
from cfbench.analysis.selection import STEP_SIZE, Selection, Trial
from cfbench.report.canvas import Plot
from cfbench.report.tables import Table, value_cell
from cfbench.results.frames import NEVER_SHOWN
from cfbench.results.result import Result
from cfbench.schema import CHECKED

LABELLED = CHECKED | ConfigDict(coerce_numbers_to_str=True)  # YAML reads the label 0.9 as a number
GROUPS = ("optimizer", "method")
MEASURING = ("metrics.", "measure.", "engine", "device")  # they tell jobs apart only where nothing else does

ExhibitKind = Literal["table", "curves", "sensitivity", "violins"]


@pydantic.dataclasses.dataclass(frozen=True, config=LABELLED)
class Exhibit:
    """A table or a figure."""

    kind: ExhibitKind
    name: str
    caption: str = ""
    show: tuple[str, ...] = ()  # summaries or curves, where * stands for any text
    learners: tuple[str, ...] = ()  # by default, all

    def among(self, evaluations: Sequence[Evaluation]) -> list[Evaluation]:
        """Those of the learners that it shows."""
        return [each for each in evaluations if each.label in self.learners or not self.learners]

    def in_group(self, group: str) -> Self:
        """A figure is drawn once for each group, and named for it."""
        return replace(self, name=f"{self.name}, {group}") if group else self


@dataclass(frozen=True, eq=False)
class Section:
    """Learners that are compared with each other, within each group."""

    name: str
    title: str
    evaluations: list[Evaluation]
    about: str = ""
    rank: tuple[str, ...] | None = None  # summaries; by default, those of metrics with a direction
    exhibits: tuple[Exhibit | Table | Plot, ...] = ()  # asked for, or already made
    findings: tuple[str, ...] = ()  # sentences for the page's opening, beside those on ranks
    swept: list[Evaluation] = field(
        default_factory=list
    )  # a plain sweep's learners again, as lines over a key

    @property
    def groups(self) -> dict[str, list[Evaluation]]:
        """The learners of each group. Where there are no groups, all are under the empty name."""
        return by_group(self.evaluations)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One for each group and each summary that it can be ranked by."""
        found = []
        for evaluations in self.groups.values():
            names = ranked_summaries(evaluations) if self.rank is None else self.rank
            found += [ranking for name in names if (ranking := rank(evaluations, name))]
        return found

    def place(self, ranking: Ranking) -> str:
        """Where one of its rankings stands: the title, and any group."""
        return ", ".join(filter(None, [self.title, ranking.group]))


@dataclass(frozen=True)
class Appendix:
    """A part of the page that draws on several sections."""

    title: str
    finding: tuple[str, str]  # a heading and a sentence for the page's opening
    about: str
    tables: list[Table]
    files: dict[str, str]  # the text of further files, by name


def usual_exhibits(section: Section) -> Iterator[Exhibit]:
    names = summary_names([evaluation.result for evaluation in section.evaluations])
    main = [*(ranked_summaries(section.evaluations) if section.rank is None else section.rank)]
    main += ["total_steps"] * ("phase_1_steps" in names)
    yield Exhibit("table", "Means", show=tuple(main))
    yield Exhibit("curves", "Curves")
    if section.swept:
        yield Exhibit("sensitivity", "Sensitivity", show=tuple(main))


def matching(patterns: Sequence[str], names: Iterable[str]) -> list[str]:
    """The names that fit a pattern, with or without their phase: by pattern, and then as numbers sort.

    >>> matching(["steps", "*_rmsve"], ["mean_rmsve", "phase_10_steps", "phase_2_steps", "retention"])
    ['phase_2_steps', 'phase_10_steps', 'mean_rmsve']
    """
    ordered = sorted(names, key=lambda name: (not name.startswith("mean_"), re.sub(r"\d+", _padded, name)))
    fits = (
        name
        for pattern in patterns or ["*"]
        for name in ordered
        if fnmatchcase(name, pattern) or fnmatchcase(split_phase(name)[1], pattern)
    )
    return list(dict.fromkeys(fits))


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(9)


def sweep_sections(results: Sequence[Result]) -> list[Section]:
    """A section for each setting, protocol and first seed. A job gives way to the same with more seeds."""
    longest = {
        (each.key, each.seed): each for each in sorted(results, key=lambda each: len(each.outcome.seeds))
    }
    places: dict[tuple[str, str, int], list[Result]] = {}
    for result in results:
        if longest[result.key, result.seed] is result:
            place = (result.choices["setting"], result.choices["protocol"], result.seed)
            places.setdefault(place, []).append(result)
    sections = []
    for (setting, protocol, seed), members in sorted(places.items()):
        title = setting + f", {protocol} protocol" * (len({place[1] for place in places}) > 1)
        title += f", from seed {seed}" * (len({place[2] for place in places}) > 1)
        sections.append(_section(title, members))
    return sections


def _section(title: str, results: list[Result]) -> Section:
    facts = _distinguishing(results)
    order = sorted(range(len(results)), key=lambda place: [_order(value) for value in facts[place].values()])
    results, facts = [results[place] for place in order], [facts[place] for place in order]
    evaluations = [
        Evaluation(_label(own), each.choices, each) for each, own in zip(results, facts, strict=True)
    ]

    numeric = Counter(key for own in facts for key, value in own.items() if type(value) in (int, float))
    swept = STEP_SIZE if STEP_SIZE in numeric else next(iter(numeric), "")
    lines: dict[str, Evaluation] = {}
    trials: dict[str, list[Trial]] = {}
    for result, own in zip(results, facts, strict=True):
        if type(own.get(swept)) in (int, float):
            label = _label({key: value for key, value in own.items() if key != swept})
            trials.setdefault(label, []).append(Trial({swept: own[swept]}, result))
            lines[label] = Evaluation(label, result.choices, None, selection=Selection(None, trials[label]))
    return Section(title, title, evaluations, swept=list(lines.values()))


def _distinguishing(results: list[Result]) -> list[dict[str, Any]]:
    """For each job, its optimizer and what else tells it from the others."""
    params = [result.params for result in results]
    facts: list[dict[str, Any]] = [{"optimizer": own["optimizer"]} for own in params]
    keys = [key for key in dict.fromkeys(key for own in params for key in own) if key not in NEVER_SHOWN]
    for key in sorted(keys, key=lambda key: (key.startswith(MEASURING), "." in key)):
        group = key.partition(".")[0]
        # sgd and adam differ in every argument, but their names are enough
        peers = [own.get(group) if group in GROUPS and "." in key else "" for own in params]
        if key.startswith(MEASURING):
            peers = [_label(own) for own in facts]
        values: dict[Any, set[str]] = {}
        for peer, own in zip(peers, params, strict=True):
            values.setdefault(peer, set()).add(json.dumps(own.get(key)))
        for peer, own, known in zip(peers, params, facts, strict=True):
            if len(values[peer]) > 1 and key in own:
                known[key] = own[key]
    alike = Counter(map(_label, facts))  # such as a user's optimizer before and after an edit
    for result, known in zip(results, facts, strict=True):
        if alike[_label(known)] > 1:
            known |= {"run": result.created[:16], "key": result.key[:6]}
    return facts


def _label(facts: dict[str, Any]) -> str:
    """
    >>> _label({"optimizer": "sgd", "method": "ewc", "optimizer.lr": 2**-8, "model.hidden": [8, 8]})
    'sgd ewc lr=2**-8 hidden=[8, 8]'
    """
    words = []
    for key, value in facts.items():
        cell = value_cell(value)
        text = cell if isinstance(cell, str) else "**".join(filter(None, [cell.text, cell.exponent]))
        words.append(text if key in GROUPS else f"{key.partition('.')[2] or key}={text or 'null'}")
    return " ".join(words)


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if type(value) in (int, float) else (0, str(value))
