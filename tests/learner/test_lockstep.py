"""The CUDA path, as far as a CPU can take it."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cfbench.engines.torch import update
from cfbench.engines.torch.stacked import Interference, Stacked, Tables
from cfbench.engines.torch.update import Parts, Update
from cfbench.metrics.forgetting import activation_similarity, pairwise_interference
from cfbench.metrics.performance import rmsve
from tests.learner.cases import CASES, RULES, STACKED, assert_identical, observe, run_case

NEED_THE_HOST = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "lift_fresh"}
PAIRS = [(rule, None) for rule in RULES] + [("adam", method) for method in STACKED]


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it replays the operations of one call on the same memory, and none of the Python."""

    def __init__(self, function):
        super().__init__()
        self.calls = []
        function()  # the warm-up that comes before a capture
        with pytest.MonkeyPatch.context() as patch, self:
            patch.setattr(torch.Tensor, "is_cpu", False)  # no short cuts that only the CPU takes
            self.result = function()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation.overloadpacket.__name__ not in NEED_THE_HOST
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def __call__(self):
        for operation, args, kwargs, result in self.calls:
            fresh = operation(*args, **kwargs)
            if isinstance(result, torch.Tensor) and fresh.data_ptr() != result.data_ptr():
                result.copy_(fresh)
        return self.result


@pytest.mark.parametrize("case", ["heads_in_batches", "target_network"])
@pytest.mark.parametrize(("rule", "method"), PAIRS)
def test_replaying_one_recorded_update_gives_the_same_bits(case, rule, method, monkeypatch):
    monkeypatch.setattr(update, "take_root", torch.Tensor.sqrt_)  # NumPy's cannot be recorded
    case, seeds = CASES[case], [3, 4, 5]
    recipe = case.recipe(RULES[rule], STACKED.get(method))
    assert_identical(observe(case, Stacked(recipe, seeds, "cpu", Tape), seeds), run_case(case, recipe, seeds))


@pytest.mark.parametrize("case", ["heads_in_batches", "target_network"])
@pytest.mark.parametrize("method", STACKED.values(), ids=STACKED)
def test_learning_and_measuring_stay_on_the_device(case, method):
    """Tensors on the `meta` device have no values to read, and do not mix with the CPU's."""
    case = CASES[case]
    parts, tables = Parts(case.recipe(method=method), [3, 4], "meta"), Tables(case.recipe(), "meta")
    uniform = tables.put(np.zeros((2, parts.draws)))
    batches = tables.batches(case.probes, np.zeros((2, case.problem.batch_size), np.int64))
    probes = tables.batches(case.probes, np.arange(5)[:, None])

    outputs = Update(parts, parts.state)(batches, uniform)
    changes = Interference(parts, probes, case.error, True, 2**30)(tables.put(np.arange(2)), uniform)

    assert outputs.is_meta and outputs.shape == (2, case.problem.batch_size, case.problem.outputs)
    assert changes.is_meta and changes.shape == (2, 5)


def test_metrics_on_the_device_give_the_same_for_tensors():
    outputs, targets, hidden = (
        np.random.RandomState(0).rand(*shape) for shape in [(2, 5, 1), (5,), (2, 5, 3)]
    )
    tensor = torch.from_numpy
    np.testing.assert_allclose(rmsve(tensor(outputs), tensor(targets)), rmsve(outputs, targets))
    np.testing.assert_allclose(activation_similarity([tensor(hidden)]), activation_similarity([hidden]))
    np.testing.assert_allclose(pairwise_interference(tensor(hidden[0])), pairwise_interference(hidden[0]))
