"""Which engine runs a job."""

import subprocess
import sys

import pytest

from cfbench.errors import ConfigError
from tests.support import ROOT, make_job


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adam"])
@pytest.mark.parametrize("protocol", ["published", "described"])
def test_auto_compiles_the_thesis(optimizer, protocol):
    assert make_job(f"optimizer={optimizer}", f"protocol={protocol}").engine.name == "compiled"


@pytest.mark.parametrize(
    "beyond", ["+optimizer.weight_decay=0.1", "method=replay", "setting.target_period=5"]
)
def test_what_the_written_kernels_lack_is_generated(beyond):
    assert make_job(beyond).engine.verdict == "compiled"
    assert make_job(beyond, "engine=torch").engine.name == "torch"


@pytest.mark.slow
def test_what_no_kernel_can_do_goes_to_torch_or_is_refused():
    wide = "model.hidden=[2001,2000]", "method=l2_init", "device=cpu"
    assert make_job(*wide).engine.verdict.startswith("one by one, since the update is mostly large matrix")
    with pytest.raises(ConfigError, match=r"engine: .*large matrix.*engine=auto"):
        make_job(*wide, "engine=compiled")


def test_the_science_runs_without_hydra_mlflow_or_torch():
    script = """
import sys
from benchmarks.cases import experiment
from cfbench.engines.choice import choose_engine
from cfbench.run.loop import run_seeds

made = experiment("mountain_car", length=2)
outcome = run_seeds(made, choose_engine(made.recipe, "auto", "auto", 1), [0])
print(outcome.curves["rmsve"].values.shape, {"hydra", "omegaconf", "mlflow", "torch"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "(1, 3) set()"
