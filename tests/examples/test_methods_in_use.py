"""The methods in `examples/`, from the command line and from a notebook."""

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from cfbench import load_results
from tests.command import UNLOGGED, cfbench
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
RUN = """
for own in [{"_target_": Distillation, "strength": 0.1, "period": 100}, {"_target_": ActivationPenalty, "strength": 0.1}]:
    for methods in ([own], ["replay", own]):
        cfbench.run_experiment("setting.episodes=1", "metrics=[rmsve]", methods=methods, results_dir="notebook", track=False)
"""  # noqa: E501


@pytest.mark.slow
def test_a_notebook_gives_what_the_command_line_does(tmp_path):
    lists = "methods=[distillation],[replay,distillation],[activation_penalty],[replay,activation_penalty]"
    cfbench(
        "--config-dir",
        EXAMPLES,
        "-m",
        lists,
        "setting.episodes=1",
        "metrics=[rmsve]",
        cwd=tmp_path,
        env=UNLOGGED,
    )
    cells = [(EXAMPLES / f"{name}.py").read_text() for name in ("distillation", "activation_penalty")]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in [*cells, RUN]])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    typed, called = (load_results(tmp_path / name) for name in ("results", "notebook"))
    assert typed.query("metric == 'final_rmsve'").value.nunique() == 4
    np.testing.assert_array_equal(typed.value, called.value)
