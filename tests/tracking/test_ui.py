"""`python -m cfbench ui`, and what it and `sync` refuse."""

import json
import re
import socket
import subprocess
import sys

import pytest
from mlflow import MlflowClient

from cfbench.cli.main import main
from cfbench.tracking import Labels, log_result
from tests.results.stored import ramp, store
from tests.servers import fetch, free_port


@pytest.mark.slow
def test_a_moved_folder_shows_its_artifacts(tmp_path):
    log_result(store(tmp_path / "old", ramp([0, 1])), Labels("name"))
    moved, port = (tmp_path / "old").rename(tmp_path / "été #2, 50%?"), free_port()
    command = [sys.executable, "-m", "cfbench", "ui", f"results_dir={moved}", f"port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as ui:
        try:
            address = next(line for line in ui.stdout if "http" in line).split()[-1]
            base = f"http://127.0.0.1:{port}"
            experiment = re.match(rf"{base}/#/experiments/(\d+)/runs\?", address)[1]
            (run,) = MlflowClient(base).search_runs([experiment])
            listing = json.loads(fetch(f"{base}/api/2.0/mlflow/artifacts/list?run_id={run.info.run_id}"))
            assert [file["path"] for file in listing["files"]] == ["config.yaml", "plot.png", "seeds.npz"]
            assert fetch(f"{base}/get-artifact?path=plot.png&run_id={run.info.run_id}").startswith(b"\x89PNG")
        finally:
            ui.terminate()
    assert ui.returncode == 0
    socket.create_server(("127.0.0.1", port)).close()  # the server has gone with it
    assert list(tmp_path.iterdir()) == [moved]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["ui"], "results_dir: there are no results in"),
        (["sync"], "results_dir: there are no results in"),
        (["ui", "port=http"], "port: must be a whole number"),
        (["ui", "port=65536"], "port: must be a whole number"),
        (["sync", "result_dir=x"], "Did you mean results_dir?"),
        (["sync", "results_dir="], "results_dir: needs a value"),
    ],
)
def test_mistakes_are_named_and_make_nothing(tmp_path, monkeypatch, capsys, argv, message):
    monkeypatch.chdir(tmp_path)
    assert main(argv) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_unlogged_results_and_a_taken_port_are_explained(tmp_path, capsys, no_plots):
    result = store(tmp_path, ramp([0]))
    assert main(["ui", f"results_dir={tmp_path}"]) == 2
    assert "python -m cfbench sync" in capsys.readouterr().err
    log_result(result, Labels("name"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["ui", f"results_dir={tmp_path}", f"port={taken.getsockname()[1]}"]) == 2
    assert "port: cannot listen on" in capsys.readouterr().err
