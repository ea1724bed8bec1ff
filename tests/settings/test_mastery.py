"""The rule that ends a phase, against a version that takes one step at a time."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfbench.settings.alternating import Mastery, MasteryPhase
from cfbench.settings.examples import Examples


def plain_end(rights, percent, rule, pool):
    """The step at which the phase stops, and whether it has then been mastered."""
    hits = streak = 0
    for step, right in enumerate(rights, start=1):
        hits += right
        accurate = 100 * hits >= percent * step
        streak = streak + 1 if (right if rule.streak_of == "predictions" else accurate) else 0
        if accurate and streak >= rule.streak:
            return step, True
        if step == rule.max_steps or (step == pool and not rule.repeat_examples):
            return step, False
    raise AssertionError("too few predictions")


def stretched_ends(rights, rule, pool, sizes):
    orders = np.array([np.roll(np.arange(pool), seed) for seed in range(len(rights))])
    phase = MasteryPhase("phase_1", Examples(np.zeros((pool, 1)), np.zeros(pool)), orders, rule)
    sizes = itertools.cycle(sizes)
    while (going := ~(phase.ended | phase.exhausted)).any():
        stretch = phase.next_stretch(np.array([next(sizes) for _ in rights]) * going)
        hits = np.ones(stretch.rows.shape[:2], np.int64)  # what lies past a seed's steps must be ignored
        for seed, (done, steps) in enumerate(zip(phase.steps, stretch.steps, strict=True)):
            hits[seed, :steps] = rights[seed, done : done + steps]
            assert stretch.rows[seed, :steps, 0].tolist() == [(done + n - seed) % pool for n in range(steps)]
        phase.advance(stretch, hits)
    return list(zip(phase.steps.tolist(), phase.ended.tolist(), strict=True))


@settings(max_examples=100)
@given(
    seed=st.integers(0, 1000),
    percent=st.sampled_from([90, 90, 90, 0, 55, 70, 100]),
    streak=st.integers(1, 7),
    published=st.booleans(),
    pool=st.integers(1, 200),
    sizes=st.lists(st.sampled_from([1, 2, 3, 7, 50, 2**62]), min_size=1, max_size=5),
)
def test_any_stretches_give_the_plain_end(seed, percent, streak, published, pool, sizes):
    rule = Mastery(percent / 100, streak, "predictions" if published else "accuracy", 150, published)
    skill = np.minimum(np.linspace([0.3, 0.6, 0.9, 0.95], 3, 150).T, 0.98)
    rights = (np.random.RandomState(seed).rand(4, 150) < skill).astype(int)
    assert stretched_ends(rights, rule, pool, sizes) == [
        plain_end(row, percent, rule, pool) for row in rights
    ]


@pytest.mark.parametrize("misses", [1, 3, 7, 11, 29])
@pytest.mark.parametrize(("streak_of", "later"), [("predictions", 0), ("accuracy", 4)])
def test_exactly_nine_in_ten_counts(misses, streak_of, later):
    rights = (np.arange(400) >= misses)[None]
    rule = Mastery(0.9, 5, streak_of, 400, True)
    assert stretched_ends(rights, rule, 50, [2**62]) == [(10 * misses + later, True)]


@pytest.mark.parametrize(("most", "end"), [(19, (19, False)), (20, (20, True)), (21, (20, True))])
def test_the_last_step_allowed_may_end_the_phase(most, end):
    rights = (np.arange(30) >= 2)[None]
    assert stretched_ends(rights, Mastery(0.9, 5, "predictions", most, True), 8, [3]) == [end]
