"""A dry run's estimate, on a clock that counts updates."""

import re
from types import SimpleNamespace

from cfbench.settings.mastery import MasteryPhase
from cfbench.studies import estimate, run_study
from tests.studies.local import Runner, read, sections

DIGITS = """
num_seeds: 50
comparisons:
  digits:
    config: {setting: mnist, metrics: [running_accuracy], measure.every: 5}
    learners:
      sgd: {optimizer: sgd}
"""


def test_phases_that_last_until_they_are_learned_are_estimated_within_a_fifth(
    tmp_path, data_dir, monkeypatch, capsys
):
    minutes = []  # an update takes one
    advance = MasteryPhase.advance

    def counting(phase, stretch, hits):
        minutes.append(stretch.steps.sum())
        advance(phase, stretch, hits)

    monkeypatch.setattr(MasteryPhase, "advance", counting)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(process_time=lambda: 60 * sum(minutes)))
    monkeypatch.setattr(estimate, "PILOT_SECONDS", 60 * 3000)
    runner, data = Runner(tmp_path), f"data_dir={data_dir}"

    run_study(read(tmp_path, DIGITS, "study.dry_run=true"), [data], runner, "mine", tmp_path)
    estimated = float(re.search(r"roughly\s+([\d.]+)", capsys.readouterr().out)[1])
    minutes.clear()
    sections(read(tmp_path, DIGITS), runner, data)
    assert 0.8 < estimated / sum(minutes) < 1.2
