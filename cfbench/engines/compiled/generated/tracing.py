"""Running a learner's own code once, and writing down each operation on tensors as loops of a program."""

import random
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from cfbench.engines.compiled import drivers
from cfbench.engines.compiled.generated.forms import Contents, Form, bytes_of, dtype_name, surroundings
from cfbench.engines.compiled.generated.numbers import Number, following_numbers
from cfbench.engines.compiled.generated.operations import ELEMENTWISE, OTHERS
from cfbench.engines.compiled.generated.program import BYTES, Buffer, Loop, Program, Untraceable, Value, View
from cfbench.engines.torch.checks import users_line
from cfbench.learner.randomness import FIRST_DRAW, Draws, global_seed

LITERAL_POWERS = (0.5, 1, 2, 3)
UNIFORM, NORMAL = ("rand", "rand_like", "uniform"), ("randn", "randn_like", "normal")


class Trace(TorchDispatchMode):
    """Sees every operation, the backward pass's too. Reading a value makes a guard that it is as it was."""

    def __init__(self) -> None:
        super().__init__()
        self.program = Program()
        self.buffers: dict[torch.UntypedStorage, Buffer] = {}
        self.path: list[tuple[str | None, str]] = []  # each guard's line in the user's code, and its value
        self.coarse = False  # it computes in bfloat16
        self.draws = TracedDraws(self)

    def bind(self, tensor: Tensor, buffer: Buffer) -> None:
        """Say where the kernel will find a tensor that the code starts with."""
        self.buffers[tensor.untyped_storage()] = buffer

    def follow(self, form: Form, function: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Trace what a function does to a form's learner. Its changing numbers are left as `Number`s."""
        learner, contents = form.learner, Contents(form.learner)
        self.draws.start = learner.seed, learner.count
        self.buffers |= dict(zip(contents.storages, form.buffers, strict=False))
        for place, buffer in zip(form.places, form.buffers[len(contents.storages) :], strict=True):
            cell = contents.cells[place]
            cell.put(number := Number(torch.tensor(cell.value, dtype=getattr(torch, buffer.dtype))))
            self.bind(number.tensor, buffer)
        outside, draws, learner.draws = (surroundings(contents), _generators()), learner.draws, self.draws
        try:
            with following_numbers(contents.scopes), self:
                results = function()
        except Exception as error:  # the same code has just run without a trace
            cause = (
                error if isinstance(error, Untraceable) else f"cannot be followed ({type(error).__name__})"
            )
            line = users_line(traceback.extract_tb(error.__traceback__))
            raise Untraceable(f"{cause}, at {line}" if line else str(cause)) from error
        finally:
            learner.draws = draws
        for name, value in surroundings(contents).items():
            if outside[0].get(name) != value:
                raise Untraceable(f"changes {name}, which is a global or belongs to a class")
        if _generators() != outside[1]:
            raise Untraceable("draws from the generator of NumPy or Python, and not from PyTorch's")
        return results

    def view(self, tensor: Tensor) -> View:
        """A tensor that is neither the learner's nor made on the way is a constant."""
        storage, dtype = tensor.untyped_storage(), dtype_name(tensor.dtype)
        if storage not in self.buffers:
            size = storage.nbytes() // BYTES[dtype]
            self.buffers[storage] = Buffer(dtype, size, "constants", data=bytes_of(storage).copy())
        if (buffer := self.buffers[storage]).dtype != dtype:
            raise Untraceable("views one tensor in two types")
        self.coarse |= dtype == "bfloat16"
        return View(buffer, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, own_name = kwargs or {}, operation.overloadpacket.__name__
        name = own_name.removesuffix("_")
        if operation.namespace == "profiler" or (operation.is_view and name != "lift_fresh"):
            return operation(*args, **kwargs)
        if name == "lift_fresh":  # a new tensor from Python's or NumPy's values, which may then be changed
            name, operation = "clone", torch.ops.aten.clone.default
        if name in ("_local_scalar_dense", "equal", "is_nonzero"):
            return self._guard(args, operation(*args))
        if name in ("max", "min") and isinstance(args[-1], Tensor) and len(args) == 2:
            name += "imum"
        known = name in ELEMENTWISE or name in OTHERS or name in UNIFORM + NORMAL
        if not known and operation in _decompositions():
            with self:
                if (result := _decompositions()[operation](*args, **kwargs)) is not NotImplemented:
                    return result

        views = self._views([args, {key: each for key, each in kwargs.items() if key != "out"}])
        result = operation(*args, **kwargs)
        outputs = [
            each
            for each in (result if isinstance(result, tuple | list) else [result])
            if isinstance(each, Tensor)
        ]
        if not known:
            aliases = all(each.untyped_storage() in self.buffers for each in outputs)
            if (
                aliases
                and (torch.Tag.inplace_view in operation.tags or not own_name.endswith("_"))
                and name != "set"
                and "out" not in kwargs
            ):
                return result
            raise Untraceable(f"uses {own_name}, which has no compiled form")
        for each in outputs:
            size = each.untyped_storage().nbytes() // each.element_size()
            buffer = self.buffers.setdefault(each.untyped_storage(), Buffer(dtype_name(each.dtype), size))
            if buffer.region == "constants" or buffer.size < size:
                raise Untraceable("changes a tensor that is outside the learner, or resizes one")
        out = self._views(outputs if len(outputs) > 1 else outputs[0])
        if name in ELEMENTWISE:
            self._elementwise(name, out, args, *views)
        elif name in OTHERS:
            OTHERS[name](self.program, out, *views[0], **views[1])
        else:
            self._draw(name, own_name, out, *views)
        return result

    def _views(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._views(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._views(each) for each in value]
        return self.view(value) if isinstance(value, Tensor) else value

    def _elementwise(self, name: str, out: View, given: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        dtype = out.load().dtype
        if name in ("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf"):  # they answer in another type
            dtype = Buffer(dtype_name(torch.result_type(given[0], given[-1])), 0).view().load().dtype

        def value(each: Any) -> Any:
            if isinstance(each, View):
                return each.load().to(dtype)
            if (
                name == "pow"
                and each is args[1]
                and each in LITERAL_POWERS
                and (each != 0.5 or "float" in dtype)
            ):
                return Value("literal", dtype, (each,))
            return self.program.constant(each, dtype).load() if isinstance(each, int | float) else each

        self.program.store(
            out, ELEMENTWISE[name](*map(value, args), **{key: value(each) for key, each in kwargs.items()})
        )

    def _guard(self, tensors: Any, answer: Any) -> Any:
        first, *others = (self.view(each) for each in tensors)
        value = first.axes([]).load()
        if others and first.shape != others[0].shape:
            return answer
        if others:
            differs = first.load().apply("ne", others[0].load()).to("int64")
            value = (
                self.program.reduce("add", differs, first.shape, range(len(first.shape)))
                .axes([])
                .load()
                .apply("eq", 0)
            )
        value = value.to("bool") if isinstance(answer, bool) else value
        expected = self.program.constant(answer, value.dtype).load()
        both_nan = value.apply("ne", value).apply("and", expected.apply("ne", expected))
        self.program.loops.append(Loop(guard=value.apply("eq", expected).apply("or", both_nan)))
        self.path.append((users_line(_frames_within_learner()), repr(answer)))
        return answer

    def _draw(self, name: str, own_name: str, out: View, args: list[Any], kwargs: dict[str, Any]) -> None:
        """The very numbers that PyTorch's generator would give."""
        plain = (
            out == out.buffer.view(out.shape)._replace(offset=out.offset) or min(out.shape, default=1) == 1
        )
        if (
            kwargs.get("generator")
            or out.buffer.dtype != "float32"
            or not plain
            or own_name in ("normal", "uniform")
        ):
            raise Untraceable(f"draws by {own_name} in a way that has no compiled form")
        given = args[1:] if own_name.endswith("_") else []
        first, second = (
            self.program.constant(each, "float32").load() for each in [*given, *(0, 1)[len(given) :]]
        )
        drawn = self.draws.from_twister("uniform" if name in UNIFORM else "normal", out.shape)
        self.program.store(out, drawn * (second - first if name in UNIFORM else second) + first)


class TracedDraws(Draws):
    """Stands in for a learner's source of randomness, and has the kernel make the same draws."""

    def __init__(self, trace: Trace) -> None:
        super().__init__("cpu")
        self.trace, self.generator = trace, Buffer("int64", drivers.GENERATOR_SIZE).view()
        self.start = 0, 0  # the seed and the count, as plain numbers
        self.unseeded: int | None = None  # the stream, until the first draw from the Twister

    def seed_generators(self, seed: Any, count: Any, stream: int) -> None:
        torch.default_generator.manual_seed(global_seed(*self.start, stream))
        self._set(seed, count)
        self.unseeded = stream

    def uniform(self, seed: Any, count: Any, size: int) -> Tensor:
        first = FIRST_DRAW + self.used
        result = super().uniform(*self.start, size)
        self._set(seed, count)
        self._call("hashed", self.trace.view(result), size, first)
        return result

    def from_twister(self, kind: str, shape: tuple[int, ...]) -> Value:
        """Standard uniform or normal draws."""
        if self.unseeded is not None:
            self._call("seed", self.generator, 0, self.unseeded)
        self.unseeded, drawn = None, self.trace.program.temporary("float32", shape)
        self._call(kind, drawn, drawn.buffer.size, 0)
        return drawn.load()

    def _set(self, *numbers: Any) -> None:
        program = self.trace.program
        for place, number in zip((drivers.SEED, drivers.COUNT), numbers, strict=True):
            source = (
                self.trace.view(number.tensor)
                if isinstance(number, Number)
                else program.constant(number, "int64")
            )
            program.store(self.generator.cut(0, place, 1), source.load())

    def _call(self, name: str, result: View, count: int, stream: int) -> None:
        self.trace.program.loops.append(Loop(call=(name, self.generator, result, count, stream)))


@cache
def _decompositions() -> Any:
    """PyTorch's own ways to make an operation of simpler ones."""
    return torch.export.default_decompositions()


def _generators() -> Any:
    state = np.random.get_state(legacy=False)["state"]  # noqa: NPY002
    return random.getstate(), state["key"].tobytes(), state["pos"]


def _frames_within_learner() -> list[traceback.FrameSummary]:
    frames = traceback.extract_stack()
    return frames[
        max(n for n, frame in enumerate(frames) if (frame.filename, frame.name) == (__file__, "follow")) :
    ]
