"""A user's own network. Importing this does not import PyTorch."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from cfbench.errors import ConfigError
from cfbench.schema import CHECKED
from cfbench.settings.examples import Problem
from cfbench.target import Target

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, config=CHECKED)
class Module:
    """Any `torch.nn.Module`, with the names of the submodules whose outputs count as hidden."""

    module: Target
    hidden_layers: Annotated[tuple[str, ...], Field(min_length=1)]

    def build(self, seed: int, problem: Problem) -> "nn.Module":
        """The module, drawn from the global generators, which the caller has seeded.

        It is in training mode, but for the layers that the user left in `eval()`.
        """
        import torch

        module = self.module()
        if not isinstance(module, torch.nn.Module):
            raise ConfigError(f"model._target_: {self.module.name} must make a torch.nn.Module.")
        layers = dict(module.named_modules(remove_duplicate=False))
        for name in [name for name in self.hidden_layers if name not in layers]:
            raise ConfigError(
                f"model.hidden_layers: the module has no submodule {name!r}. "
                f"Choose from {', '.join(filter(None, layers))}."
            )
        frozen = [layer for layer in module.modules() if not layer.training]
        with torch.no_grad():  # a first call gives lazy layers their shapes
            outputs = module.float().eval()(torch.zeros(2, *problem.input_shape))
        shape = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else type(outputs).__name__
        if shape != (wanted := (2, problem.outputs)) and (shape, wanted) != ((2,), (2, 1)):
            raise ConfigError(
                f"model: the module gave {shape} for 2 examples, and this setting needs {wanted}. "
                f"Give its last layer a width of {problem.outputs}."
            )
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise ConfigError("model: the module has nothing to train. Give it a parameter that needs grad.")
        module.train()
        for layer in frozen:
            layer.training = False
        return module
