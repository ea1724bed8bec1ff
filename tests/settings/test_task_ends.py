"""A phase says when a task ends, whether or not the phase ends with it."""

import numpy as np
import pytest

from tests.support import make_job

PERMUTED = "setting=permuted_mnist setting.tasks=3 setting.examples_per_task=20"
ENDS = {
    PERMUTED: [20, 40, 60],
    f"{PERMUTED} setting.test_old_tasks=true": [20, 40, 60],
    "setting=split_mnist setting.tasks=[[3,0],[1,2]] setting.epochs=2 setting.batch_size=10": [20, 40],
}


@pytest.mark.parametrize(("line", "expected"), ENDS.items())
def test_tasks_end_after_their_last_update_and_at_no_other(line, expected):
    setting = make_job(*line.split(), "setting.dataset._target_=tests.settings.toys.blobs").experiment.setting
    updates, ends = 0, []
    for phase in setting.stream([0, 1]):
        assert not phase.task_ended.any()
        while not phase.ended.all():
            stretch = phase.next_stretch(np.array([7, 7]))
            phase.advance(stretch, np.zeros(stretch.rows.shape[:2], int))
            updates += stretch.steps[0]
            ends += [updates] * (phase.task_ended.tolist() == [True, True])
    assert ends == expected
