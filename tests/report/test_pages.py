"""Whole reports of awkward results, made by the `report` command."""

import csv
import html
import re

import numpy as np
import pytest

from cfbench.cli.main import main
from cfbench.report.page import write_report
from cfbench.report.sections import sweep_sections
from cfbench.tracking import join_sweep
from tests.report.made import stored

HOSTILE = r"=a_b<script>&$\frac{"


@pytest.fixture(autouse=True)
def logged(monkeypatch):
    """The reports that would go to MLflow. tests/studies/test_command.py logs a real one."""
    names = []
    monkeypatch.setattr("cfbench.tracking.log_report", lambda results_dir, name, folder: names.append(name))
    return names


def report(folder, *options, name="results"):
    assert main(["report", f"results_dir={folder}", f"name={name}", *options]) == 0
    return (folder / "reports" / name / "index.html").read_text("utf-8")


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_users_names_stay_text(tmp_path, logged):
    stored(tmp_path, HOSTILE, mine=[-1, -2, -3])
    stored(tmp_path, "adam", mine=[3, 2, 1])
    page = report(tmp_path, name=HOSTILE)
    folder = tmp_path / "reports" / HOSTILE
    assert logged == [HOSTILE]
    assert "<script" not in page and HOSTILE in words(page)
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    assert "http" not in re.sub(r'src="[^"]*"', "", page)

    header, first, _ = csv.reader((folder / "mountain_car_means.csv").read_text("utf-8").splitlines())
    assert dict(zip(header, first, strict=True)).items() >= {"Learner": f"'{HOSTILE}", "mine": "-2.0"}.items()
    assert f"'{HOSTILE}" in (folder / "ranks.csv").read_text("utf-8").splitlines()[0]
    latex = (folder / "mountain_car_means.tex").read_text("utf-8")
    assert r"=a\_b\textless{}script\textgreater{}\&\$\textbackslash{}frac\{ & $-$2.0000 $\pm$ 0.5774" in latex


def test_one_seed_gives_no_ranks(tmp_path):
    stored(tmp_path, "sgd", mine=[1])
    stored(tmp_path, "adam", mine=[2])
    text = words(report(tmp_path))
    assert "no difference can be tested" in text and "one seed gives no interval" in text
    assert "is best" not in text and not re.search(r"\bnan\b", text)


def test_results_that_all_diverged(tmp_path):
    for lr in (1, 2):
        stored(tmp_path, lr=lr, status="diverged", mine=[np.nan, np.nan])
    text = words(report(tmp_path))
    assert "Nothing can be ranked" in text and "0 ok, 2 diverged" in text
    assert "× marks where a seed diverged" in text


def test_a_partial_result_is_marked_and_filters_replace_the_report(tmp_path):
    stored(tmp_path, "sgd", lr=2**-8, mine=[1, 2, 3], missing=7)
    stored(tmp_path, "adam", lr=2**-4, mine=[1e200, 6, 7])
    stale = tmp_path / "reports" / "results" / "stale.csv"
    stale.parent.mkdir(parents=True)
    stale.touch()
    text = words(report(tmp_path, "optimizer.lr=2**-8", "optimizer=sgd"))
    assert "SGD (7 not run of 10)" in text and "Adam" not in text
    assert not stale.exists()


def test_a_sweeps_report_has_the_jobs_that_it_shares_with_another(tmp_path):
    for optimizer, sweeps in {"sgd": "ab", "adam": "b", "momentum": "a"}.items():
        result = stored(tmp_path, optimizer, status="diverged", mine=[1])
        for sweep in sweeps:
            join_sweep(tmp_path, result.id, sweep)
    text = words(report(tmp_path, "sweep=b"))
    assert "SGD" in text and "Adam" in text and "Momentum" not in text


def test_a_studys_report_is_not_replaced(tmp_path, capsys):
    stored(tmp_path, mine=[1])
    page = write_report(tmp_path, "mine", "A study", "", [])
    assert main(["report", f"results_dir={tmp_path}", "name=mine"]) == 2
    assert "is a study's report" in capsys.readouterr().err and "A study" in page.read_text("utf-8")


def test_jobs_are_named_by_what_tells_them_apart(tmp_path):
    results = [
        stored(tmp_path, name, lr, mine=[1]) for name, lr in [("sgd", 0.1), ("adam", 0.01), ("adam", 2**-8)]
    ]
    edited = [stored(tmp_path, "own", setting="mnist", mine=[1]) for _ in range(2)]
    mnist, car = sweep_sections(results + edited)
    assert [evaluation.label for evaluation in car.evaluations] == ["adam lr=2**-8", "adam lr=0.01", "sgd"]
    assert [len(evaluation.selection.trials) for evaluation in car.swept] == [2]
    assert len({evaluation.label for evaluation in mnist.evaluations}) == 2


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("optimiser=sgd", "Did you mean optimizer?"),
        ("study=mine", "Write sweep=mine"),
        ("setting=mnist", "no result has setting=mnist. Choose from mountain_car"),
        ("name=../elsewhere", "cannot name a folder"),
        ("name=..", "cannot name a folder"),
        ("mine", "write name=mine"),
        ("results_dir=nowhere", "holds no results"),
    ],
)
def test_bad_options_are_refused(tmp_path, capsys, option, message):
    stored(tmp_path, mine=[1])
    assert main(["report", f"results_dir={tmp_path}", option]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()
