"""Rankings, what the report says of them, and the scorecard."""

import numpy as np
import pytest

from cfbench.report import answer
from cfbench.report.answer import cautions
from cfbench.report.canvas import Palette
from cfbench.report.figures import half_curves
from cfbench.report.sections import Section
from cfbench.run.outcome import Curve, Outcome
from cfbench.thesis.scorecard import Scoring, scores
from tests.report.made import evaluation

SEEDS = np.arange(10) * 100.0  # what a seed adds to every learner, which only a paired test sees past
NOISE = np.array([1, -1] * 5) / 10


def test_ranks_follow_paired_tests_and_each_metrics_direction(tmp_path):
    evaluations = [
        evaluation(tmp_path, "sgd", retention=SEEDS + 1 + NOISE, mine=SEEDS + 1),
        evaluation(tmp_path, "adam", retention=SEEDS + 1.01 - NOISE, mine=SEEDS + 2 + NOISE),
        evaluation(tmp_path, "own", retention=SEEDS, mine=SEEDS - NOISE),
    ]
    found = [Section("s", "S", evaluations)]
    assert answer.ranks_table(found).rows == [
        {"Where": "S", "Metric": "retention ↑", "SGD": "1=", "Adam": "1=", "own": "3"},
        {"Where": "S", "Metric": "mine ↓", "SGD": "2", "Adam": "3", "own": "1"},
    ]
    [(_, sentence)] = answer.findings(found)
    assert sentence.startswith(
        "By retention, SGD and Adam tie for best; by mine, own is best. The metrics disagree"
    )


def test_a_learner_gains_no_rank_from_being_too_noisy_to_beat(tmp_path):
    values = {"a": SEEDS, "b": SEEDS + 1 + NOISE, "wild": [*SEEDS[:9], 1e9]}
    section = Section("s", "S", [evaluation(tmp_path, label, mine=each) for label, each in values.items()])
    [ranking] = section.rankings
    assert not ranking.beats[:, 2].any()
    assert list(ranking.ranks.values()) == [1, 2, 2]
    [caution] = cautions(section)
    assert "one seed outweighs all the others" in caution and caution.endswith("for wild (mine).")


def test_learners_in_different_settings_are_ranked_with_a_caution(tmp_path):
    section = Section("s", "S", [evaluation(tmp_path, label, mine=SEEDS) for label in "ab"])
    for episodes, each in enumerate(section.evaluations):
        each.result.config["setting"] = {"episodes": episodes, "starts": "valley"}
    [caution] = cautions(section)
    assert caution.endswith("since they differ in setting.episodes.")


def test_pairs_are_matched_by_seed_and_leave_out_bad_ones(tmp_path):
    evaluations = [
        evaluation(tmp_path, "a", mine=SEEDS, status=["ok"] * 9 + ["diverged"]),
        evaluation(tmp_path, "b", mine=SEEDS[5:] + 1, seed=5),
    ]
    section = Section("s", "S", evaluations)
    [ranking] = section.rankings
    assert ranking.difference(0, 1) == (-1, -1, -1)
    assert answer.ranks_table([section]).rows[0]["a"] == "1†"


def test_a_reversal_between_groups_is_named(tmp_path):
    offsets = {("one", "a"): 0, ("one", "b"): 1, ("two", "a"): 1, ("two", "b"): 0}
    evaluations = [
        evaluation(tmp_path, label, group, mine=SEEDS + x + x * NOISE)
        for (group, label), x in offsets.items()
    ]
    [row] = answer.reversals_table([Section("s", "S", evaluations)]).rows
    assert (row["Against"], row["Kept"], row["Reversed"]) == ("one", "0 of 1", "b over a")


@pytest.mark.parametrize(
    ("mean", "seed", "verdict"),
    [
        (3.61, 50, "within"),
        (3.62, 50, "outside"),
        (3.25, 50, "within"),
        (3.24, 50, "outside"),
        (3.43, 0, "not scored"),
    ],
)
def test_a_cell_is_held_to_its_tolerance_on_both_sides(tmp_path, mean, seed, verdict):
    """Table 6.3 has 3.43 ± 0.18 for SGD."""
    sgd = evaluation(tmp_path, "sgd", setting="mnist", seed=seed, relearning=[mean] * 500)
    [score] = scores({Section("s", "S", [sgd]): Scoring(("6.3",), 1)})
    assert (score.ours.mean, score.verdict) == (pytest.approx(mean), verdict)


def test_a_coarser_interval_stops_only_means_from_being_scored(tmp_path):
    values = {"mean_pairwise_interference": [-76.75] * 500, "final_pairwise_interference": [170.77] * 500}
    sgd = evaluation(tmp_path, "sgd", seed=50, **values)
    sgd.result.config["metrics"] = {"pairwise_interference": {"every": 5}}
    found = {
        score.cell["metric"]: score for score in scores({Section("s", "S", [sgd]): Scoring(("6.4",), 1)})
    }
    assert [found[name].verdict for name in values] == ["not scored", "within"]
    assert "intervals of 5" in found["mean_pairwise_interference"].obstacle


def test_a_curve_stops_where_fewer_than_half_the_seeds_remain():
    values = np.where(np.arange(4) <= np.arange(4)[:, None], 1.0, np.nan)  # 4, 3, 2 and then 1 seed
    outcome = Outcome(np.arange(4), np.full(4, "ok"), {"phase_1/x": Curve(np.arange(1, 5), values)}, {})
    assert half_curves(outcome)["phase_1/x"].steps.tolist() == [1, 2, 3]


def test_an_optimizer_keeps_its_colour_whatever_it_is_drawn_with():
    palette = Palette(["mine", "adam"])
    colours = [look["color"] for look in palette.looks(["sgd", "momentum", "rmsprop", "adam", "mine"])]
    assert len(set(colours)) == 5
    assert [look["color"] for look in palette.looks(["mine", "adam"])] == [colours[4], colours[3]]
