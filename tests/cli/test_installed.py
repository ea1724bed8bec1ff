"""The first command of the README, from installed copies, far from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.command import cfbench, mlflow_client, mlflow_runs
from tests.support import ROOT

FIRST_COMMAND = "setting=mountain_car optimizer=adam -m optimizer.lr=0.01,0.001"
CURVES = ("rmsve", "baseline_rmsve", "activation_similarity", "pairwise_interference")


def call(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the project's files as they are now."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("cfbench", "conf", "multirun"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "--message=Copy"]):
        call("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("installed") / "paquets installés"


@pytest.fixture(params=["wheel", "git"])
def installed(request, repository, site, tmp_path):
    """The environment in which `cfbench` is the installed copy. Its dependencies are this Python's."""
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository)
        [source] = tmp_path.glob("*.whl")
    shutil.rmtree(site, ignore_errors=True)
    offline = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
        "--disable-pip-version-check",
    ]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, source)
    for path in site.rglob("*.py"):  # Numba goes by this, so the second copy can use the first's kernels
        os.utime(path, (1e9, 1e9))
    env = {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(site.with_name("kernels"))}
    script = "from cfbench.config.reading import CONF_DIR; print(CONF_DIR)"
    found = call(sys.executable, "-c", script, cwd=tmp_path, env=os.environ | env)
    assert found.strip() == str(site / "cfbench" / "conf")
    return env


@pytest.mark.slow
def test_the_first_command_gives_two_finished_runs(installed, tmp_path):
    folder = tmp_path / "mes études à moi"
    folder.mkdir()
    output = cfbench(*FIRST_COMMAND.split(), cwd=folder, env=installed)
    assert "2 done, 0 skipped, 0 failed" in output
    assert f"The results are in {folder / 'results'}" in output
    assert [path.name for path in folder.iterdir()] == ["results"]
    assert "thesis_chapter4, thesis_mnist" in " ".join(cfbench("--help", cwd=folder, env=installed).split())

    client, runs = mlflow_client(folder / "results"), mlflow_runs(folder / "results")
    assert [(run.info.run_name, run.info.status, run.data.params["engine"]) for run in runs] == [
        ("lr=0.001", "FINISHED", "compiled"),
        ("lr=0.01", "FINISHED", "compiled"),
    ]
    for run in runs:
        for curve in CURVES:
            history = client.get_metric_history(run.info.run_id, curve)
            assert sorted(point.step for point in history) == list(range(501))
