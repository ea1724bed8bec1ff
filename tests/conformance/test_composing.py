"""Every YAML file in conf/ composes, and every setting takes every optimizer and method."""

from dataclasses import replace

import pytest
from omegaconf import OmegaConf

from cfbench.config import components
from cfbench.config.compose import Composer, compose
from cfbench.config.plain import register_resolvers, resolve
from cfbench.engines.torch.engine import TorchEngine
from cfbench.models import MLP
from tests.conformance.found import options, small_job
from tests.support import skip_without_data


@pytest.fixture(scope="module")
def methods():
    nodes = [compose([f"method={name}"])[0].get("method") for name in options("method")]
    return [tuple(components.build_methods(node, None).values()) for node in nodes]


@pytest.fixture(scope="module")
def presets():
    return [compose([f"setting={name}"])[0]["setting"]["presets"] for name in options("setting")]


@pytest.mark.parametrize("optimizer", options("optimizer"))
def test_every_optimizer_has_a_step_size_in_every_setting(optimizer, presets):
    register_resolvers()
    node = Composer().configure([f"optimizer={optimizer}"]).optimizer
    for each in presets:
        values = resolve(OmegaConf.create({"setting": {"presets": each}, "optimizer": node}))
        assert 0 < components.build_optimizer(values["optimizer"]).arguments["lr"] < 1


@pytest.mark.parametrize("choice", [f"{g}={name}" for g in ("setting", "optimizer") for name in options(g)])
@pytest.mark.slow
def test_every_method_takes_a_trial_update_with_it(choice, methods, data_dir, tmp_path):
    skip_without_data(choice, data_dir)
    recipe = small_job(tmp_path, choice, f"data_dir={data_dir}").experiment.recipe
    for method in methods:
        assert TorchEngine(replace(recipe, methods=method), "cpu", 1).stack_size > 0


@pytest.mark.parametrize("name", options("model"))
def test_every_model_composes(name):
    assert isinstance(components.build_model(compose([f"model={name}"])[0]["model"]), MLP)


def test_every_metric_composes():
    values, _ = compose([f"metrics=[{','.join(options('metrics'))}]"])
    assert sorted(values["metrics"]) == options("metrics")
    assert all(components.build_metric(name, node).readings for name, node in values["metrics"].items())


@pytest.mark.parametrize("protocol", options("protocol"))
@pytest.mark.parametrize("setting", options("setting"))
def test_every_setting_composes_under_every_protocol(setting, protocol, data_dir):
    values, _ = compose([f"setting={setting}", f"protocol={protocol}", f"data_dir={data_dir}"])
    assert components.build_setting(values["setting"]).probe_error
