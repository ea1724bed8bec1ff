"""How well the learner predicts."""

import numpy as np

from cfbench.metrics.base import Array


def rmsve(test_outputs: Array, test_values: Array) -> Array:
    """The root mean squared error of the predicted values of the test states.

    sqrt(mean (v̂(s) - v(s))²)

    >>> rmsve(np.array([[[1.0], [7.0]]]), np.zeros(2))
    array([5.])
    """
    return (((test_outputs[..., 0] - test_values) ** 2).sum(-1) / len(test_values)) ** 0.5


def baseline_rmsve(mean_return: np.ndarray, test_values: np.ndarray) -> np.ndarray:
    """The RMSVE of predicting the mean return of all states visited so far, and 0 before any.

    >>> baseline_rmsve(np.array([-1.0]), np.array([0.0, -8.0]))
    array([5.])
    """
    return rmsve(mean_return[:, None, None], test_values)


def running_accuracy(hits: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The share of this phase's examples that were predicted rightly before they were learned.

    >>> running_accuracy(np.array([9]), np.array([10]))
    array([0.9])
    """
    return hits / seen


def accuracy(
    test_predictions: np.ndarray, test_targets: np.ndarray, test_tasks: np.ndarray
) -> dict[str, Array]:
    """Test accuracy on each task.

    The labels are `accuracy_task_1` and so on.

    >>> accuracy(np.array([[0, 0, 2]]), np.array([0, 1, 2]), np.array([0, 0, 1]))
    {'accuracy_task_1': array([0.5]), 'accuracy_task_2': array([1.])}
    """
    right = test_predictions == test_targets
    return {
        f"accuracy_task_{task + 1}": np.count_nonzero(right & (test_tasks == task), axis=-1) / size
        for task, size in enumerate(np.bincount(test_tasks))
    }
