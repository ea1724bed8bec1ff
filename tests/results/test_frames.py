"""Averages, tidy tables, and how a result shows itself."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cfbench import ConfigError, load_results
from cfbench.results.result import each_seed_once, mean_curves
from cfbench.results.store import all_results, find_result
from cfbench.run.outcome import Curve, Outcome, concatenate
from tests.results.stored import ramp, store


@given(st.lists(st.tuples(st.floats(-1e3, 1e3), st.booleans()), max_size=9))
def test_a_point_averages_the_good_seeds_that_reached_it(others):
    values, good = map(np.array, zip((1.0, True), (2.0, True), (np.nan, True), *others, strict=True))
    curves = {"x": Curve(np.array([0]), values[:, None])}
    curve = mean_curves(Outcome(np.arange(len(good)), np.where(good, "ok", "diverged"), curves, {}))["x"]
    kept = values[good & ~np.isnan(values)]
    np.testing.assert_allclose(curve[1:], [[kept.mean()], [stats.sem(kept)], [len(kept)]], atol=1e-9)


def test_a_result_shows_its_means_and_counts(tmp_path):
    result = store(tmp_path, concatenate([ramp([0]), ramp([1], "diverged"), ramp([2])]), seeds=[0, 1, 2, 3])
    assert repr(result).splitlines()[1:] == [
        "Seeds 0 to 3: 2 ok, 1 diverged, 1 not yet run",
        "  mean_rmsve  1 ± 1",
    ]
    assert result.summary().loc["mean_rmsve"].to_dict() == {
        **{"mean": 1, "sem": 1},
        **{"seeds_ok": 2, "seeds_diverged": 1, "seeds_unfinished": 0},
    }
    assert store(tmp_path, ramp([0], "diverged"), key="b").summary().empty


def test_columns_are_the_keys_that_tell_jobs_apart(tmp_path):
    store(tmp_path, ramp([0, 1]), "a", eps=1)
    store(tmp_path, ramp([0]), "b", eps=1, weight_decay=0.1)
    store(tmp_path, ramp([0]), "c", choices={"optimizer": "momentum"}, momentum=0.9)
    table = load_results(tmp_path)
    assert list(table.columns) == [
        *("job", "setting", "optimizer", "optimizer.lr", "method", "protocol", "optimizer.weight_decay"),
        *("seed", "status", "metric", "value"),
    ]
    assert table[["optimizer", "seed", "value"]].to_numpy().tolist() == [
        ["adam", 0, 0],
        ["adam", 1, 1],
        ["adam", 0, 0],
        ["momentum", 0, 0],
    ]


def test_curves_are_numbers_even_beside_a_job_without_any(tmp_path):
    store(tmp_path, ramp([0], points=0), "a")
    store(tmp_path, ramp([3, 4]), "b", eps=1)
    table = load_results(tmp_path, curves=True)
    assert len(table) == 10 and (table.value == table.seed + table.step).all()
    assert (table.step.dtype, table.value.dtype) == (int, float)


def test_raising_num_seeds_counts_no_seed_twice(tmp_path):
    store(tmp_path, ramp([0, 1]))
    store(tmp_path, ramp([2]), seeds=[0, 1, 2])
    assert load_results(tmp_path)[["job", "seed"]].to_numpy().tolist() == [
        ["a-0-3", seed] for seed in range(3)
    ]


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(ConfigError, match="no results in"):
        load_results(tmp_path / "misspelt")


@pytest.mark.parametrize("name", ["a-0-2 (copy)", "a-0-2.sync-conflict-1", "._a-0-2", "0"])
def test_a_copy_of_a_record_counts_once(tmp_path, name):
    store(tmp_path, ramp([0, 1]))
    table = load_results(tmp_path)
    shutil.copy(tmp_path / "jobs/a-0-2.json", tmp_path / f"jobs/{name}.json")
    shutil.copy(tmp_path / "seeds/a/0-1.npz", tmp_path / "seeds/a/0-1 (copy).npz")
    assert load_results(tmp_path).equals(table)
    assert [result.id for result in all_results(tmp_path)] == ["a-0-2"]


@pytest.mark.parametrize(
    "damage",
    [{}, [], None, {"format": 1}, ("format", "1"), ("seed", None), ("choices", {}), ("config", [])],
    ids=str,
)
def test_a_record_with_the_wrong_contents_is_skipped_with_a_warning(tmp_path, caplog, damage):
    store(tmp_path, ramp([0]), "a", eps=1)
    store(tmp_path, ramp([0]), "b", eps=2)
    record = tmp_path / "jobs/a-0-1.json"
    contents = json.loads(record.read_text()) | dict([damage]) if isinstance(damage, tuple) else damage
    record.write_text(json.dumps(contents))
    assert find_result(tmp_path, "a-0-1") is None
    assert load_results(tmp_path).job.tolist() == ["b-0-1"]
    assert "a-0-1.json is damaged" in caplog.text


def test_a_superseded_result_is_left_out_unless_asked_for(tmp_path):
    store(tmp_path, ramp([0, 1]), "old", eps=1.0)
    store(tmp_path, ramp([0]), "other", eps=2)
    store(tmp_path, ramp([5]), "new", eps=1, added=None)
    assert load_results(tmp_path).job.tolist() == ["other-0-1", "new-5-1"]
    whole = each_seed_once(all_results(tmp_path), curves=False, superseded=True)
    assert whole.superseded.tolist() == [True, True, False, False]
