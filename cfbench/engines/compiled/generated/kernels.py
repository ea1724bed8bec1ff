"""Making a kernel of one thing that is done to a learner, and checking it against the learner's own code."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cfbench.batch import COLUMNS, Batch
from cfbench.engines.compiled.drivers import Rows, Work, aligned_bytes, drive, start_of
from cfbench.engines.compiled.generated.forms import SEED, Contents, Form, Place, changed, dtype_name
from cfbench.engines.compiled.generated.machine_code import Kernel, compile_program
from cfbench.engines.compiled.generated.program import Buffer, Loop, Untraceable, View
from cfbench.engines.compiled.generated.tracing import Trace
from cfbench.learner.learner import Learner
from cfbench.learner.recipe import Recipe
from cfbench.settings.examples import Examples

MOST_WORK = 4_000_000  # turns of an update's loops; beyond it PyTorch's own matrix products are as fast
TOO_LARGE = "is mostly large matrix products, which PyTorch does as fast"
ROUNDING, COARSE_ROUNDING = 1e-3, 0.1  # allowed in a change: in float32, and where bfloat16 is used

Function = Callable[[Learner, Batch], list[Tensor]]


class Feed:
    """A table of examples as kernels are fed it. A batch of it lies at the start of their scratch memory."""

    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        self.problem, self.places, self.end = recipe.problem, dict[str, int](), 0
        arrays = {name: each for name in COLUMNS if (each := getattr(examples, name)) is not None}
        for name, array in arrays.items():
            arrays[name] = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else None)
            self.places[name] = self.end
            self.end = start_of(64, self.end + self.problem.batch_size * arrays[name][:1].nbytes)
        self.examples, self.kind = Examples(**arrays), tuple((n, each.dtype) for n, each in arrays.items())
        self.columns = np.array(
            [(each.ctypes.data, each[:1].nbytes, self.places[n]) for n, each in arrays.items()]
        )

    def batch(self, rows: np.ndarray) -> Batch:
        """Some rows as the learner's own code takes them."""
        return Batch.of(self.examples, rows, self.problem, "cpu")

    def work(self, who: np.ndarray, rows: np.ndarray, steps: np.ndarray, words: int) -> Work:
        """Work that has not begun."""
        results = np.zeros((*rows.shape[:2], words))
        return Work(self.columns, who, rows, steps, np.zeros(len(who), np.int64), results, self.end)


class Effect(NamedTuple):
    """What a function gave, and the learner that it left."""

    results: list[Tensor]
    form: Form
    state: np.ndarray


class Variant(NamedTuple):
    """A kernel for one path through a function, from one form and with one size of batch."""

    kernel: Kernel
    before: Form
    after: Form
    examples: int
    results: list[View]  # with offsets from the first
    words: int  # that they take up

    @property
    def row(self) -> list[int]:
        """Its entry in a table of kernels."""
        code = self.kernel.address, self.kernel.constants.ctypes.data
        return [self.before.number, self.examples, *code, self.after.number, self.before.size]

    def unpack(self, words: np.ndarray) -> list[np.ndarray]:
        """Its results, behind any leading axes of what `drive` copied out."""
        memory, first = words.view(np.uint8), self.results[0].buffer.offset or 0
        spans = ((view, (view.buffer.offset or 0) - first) for view in self.results)
        return [
            memory[..., start : start + view.buffer.bytes]
            .view(view.buffer.dtype)
            .reshape(words.shape[:-1] + view.shape)
            for view, start in spans
        ]


@dataclass(eq=False)
class Routine:
    """A function of a learner and a batch, and the kernels that there are for it so far."""

    function: Function
    learns: bool  # or else what it does to the learner is thrown away
    variants: list[Variant] = field(default_factory=list)
    table: np.ndarray = field(default_factory=lambda: np.empty((0, 6), np.int64))  # as `drive` takes them
    state_bytes: int = 0
    scratch_bytes: int = 0

    def add(self, variant: Variant) -> None:
        """Other threads may be using the table, so it grows last."""
        self.state_bytes = max(self.state_bytes, variant.before.size, variant.after.size)
        self.scratch_bytes = max(self.scratch_bytes, variant.kernel.scratch_bytes)
        self.variants.append(variant)
        self.table = np.vstack([self.table, variant.row])


class Compiler:
    """Knows the forms of one recipe's learners, and makes kernels for them."""

    def __init__(self) -> None:
        self.forms: list[Form] = []
        self._by_signature: dict[Hashable, Form] = {}

    def take(
        self, learner: Learner, variables: frozenset[Place] = frozenset([SEED])
    ) -> tuple[Form, np.ndarray]:
        """A learner's form and bytes."""
        contents = Contents(learner)
        if (form := self._by_signature.get(signature := contents.signature(variables))) is None:
            form = self._by_signature[signature] = Form(len(self.forms), learner, contents, variables)
            self.forms.append(form)
        return form, form.pack(contents)

    def trace(
        self, routine: Routine, form: Form, state: np.ndarray, feed: Feed, rows: np.ndarray
    ) -> tuple[Trace, list[View], Effect]:
        """Follow the function on one seed and batch. Returns its results' views, and its true effect."""
        routine.function(
            form.load(state), feed.batch(rows)
        )  # so a mistake in the user's code shows as itself
        before, batch, trace = Contents(form.load(state)), feed.batch(rows), Trace()
        for name, place in feed.places.items():
            column = getattr(batch, name)
            trace.bind(column, Buffer(dtype_name(column.dtype), column.numel(), offset=place))
        results = [
            trace.view(each) for each in trace.follow(form, partial(routine.function, form.learner, batch))
        ]
        if not routine.learns:
            return trace, results, self._run(routine, form, state, feed.batch(rows), form.variables)

        contents = Contents(form.learner)
        variables = form.variables | changed(before, contents)
        signature = contents.signature(variables)
        expected = self._run(routine, form, state, feed.batch(rows), variables)
        if self._by_signature.get(signature) is not expected.form:
            raise Untraceable("behaves otherwise when it is followed, as if it checked a number's exact type")
        if trace.program.work > MOST_WORK:
            raise Untraceable(TOO_LARGE)
        _keep_state(trace, form, expected.form, contents)
        return trace, results, expected

    def compile(
        self, routine: Routine, form: Form, state: np.ndarray, feed: Feed, rows: np.ndarray
    ) -> Variant:
        """A kernel for the path that this seed takes on these rows, checked there and on other examples."""
        trace, results, expected = self.trace(routine, form, state, feed, rows)
        views, end = [], feed.end
        for result in results:
            buffer = Buffer(result.load().dtype, math.prod(result.shape), offset=end)
            views.append(buffer.view(result.shape))
            trace.program.store(views[-1], result.load())
            end = start_of(8, end + buffer.bytes)
        outputs = {view.buffer for view in views}

        def kept(buffer: Buffer) -> bool:
            return buffer in outputs or (routine.learns and buffer.region == "state")

        kernel = compile_program(trace.program, kept, end)
        variant = Variant(kernel, form, expected.form, len(rows), views, (end - feed.end) // 8)
        rounding, got = (
            COARSE_ROUNDING if trace.coarse else ROUNDING,
            _attempt(variant, routine, state, feed, rows),
        )
        agrees = got is not None and _agree(got, expected, form, state, rounding)
        others = (rows + len(feed.examples) // 2) % len(feed.examples)
        # A value that had slipped past the trace would be frozen at the first batch's.
        if agrees and len(rows) and (got := _attempt(variant, routine, state, feed, others)):
            expected = self._run(routine, form, state, feed.batch(others), expected.form.variables)
            agrees = _agree(got, expected, form, state, rounding)
        if not agrees:
            raise Untraceable("gives other numbers than its kernel does")
        return variant

    def _run(
        self, routine: Routine, form: Form, state: np.ndarray, batch: Batch, variables: frozenset[Place]
    ) -> Effect:
        results = [each.detach().clone() for each in routine.function(form.load(state), batch)]
        return Effect(results, *(self.take(form.learner, variables) if routine.learns else (form, state)))


def _keep_state(trace: Trace, before: Form, after: Form, contents: Contents) -> None:
    """End the program by moving what the learner now holds to where its next form keeps it."""
    program = trace.program
    sources = [
        trace.view(torch.empty(0, dtype=dtype).set_(storage)) for storage, dtype in contents.storages.items()
    ]
    for place, target in zip(after.places, after.buffers[len(sources) :], strict=True):
        number = contents.cells[place].value
        traced = hasattr(number, "tensor")
        sources.append(trace.view(number.tensor) if traced else program.constant(number, target.dtype))
    moves = []
    for source, target in zip(sources, after.buffers, strict=True):
        whole = source._replace(shape=(target.size,), strides=(1,))
        if source.buffer.region == "state":
            if (source.buffer.offset, source.offset) == (target.offset, 0):
                continue
            program.store(
                copy := program.temporary(target.dtype, whole.shape), whole.load()
            )  # before it is overwritten
            whole = copy
        moves.append((target.view(), whole.load()))
    if after is not before:  # whose buffers overlap these, unknown to the program
        program.loops.append(Loop(barrier=True))
    for move in moves:
        program.store(*move)


def _attempt(
    variant: Variant, routine: Routine, state: np.ndarray, feed: Feed, rows: np.ndarray
) -> Effect | None:
    """What the kernel gives, unless its guards fail."""
    size, one = max(variant.before.size, variant.after.size), np.ones(1, np.int64)
    memory = aligned_bytes(size), aligned_bytes(variant.kernel.scratch_bytes)
    stack = Rows(aligned_bytes(1, size), one * variant.before.number, *memory)
    stack.states[0, : variant.before.size] = state[: variant.before.size]
    work = feed.work(one - 1, rows[None, None].copy(), one, variant.words)
    drive(np.array([variant.row]), np.zeros((1, 1), np.uint8), routine.learns, stack, work)
    results = [torch.from_numpy(each) for each in variant.unpack(work.results[0, 0])]
    return Effect(results, variant.after, stack.states[0]) if work.done[0] == 1 else None


def _agree(got: Effect, expected: Effect, before: Form, state: np.ndarray, rounding: float) -> bool:
    """Whether each result, and each tensor's change, is the learner's own but for rounding."""
    if got.form is not expected.form:
        return False
    ours, theirs, starts = (
        _tensors(got.form, got.state),
        _tensors(got.form, expected.state),
        _tensors(before, state),
    )
    triples: list[tuple[Tensor, Tensor, Tensor | int]] = [
        (*pair, 0) for pair in zip(got.results, expected.results, strict=True)
    ]
    triples += [(ours[key], theirs[key], starts.get(key, 0)) for key in ours]
    return all(_close(*each, rounding) for each in triples)


def _tensors(form: Form, state: np.ndarray) -> dict[Hashable, Tensor]:
    return {
        (buffer.offset, buffer.dtype, buffer.size): torch.from_numpy(part).view(getattr(torch, buffer.dtype))
        for buffer, part in zip(form.buffers, form.parts(state), strict=True)
        if buffer.size
    }


def _close(ours: Tensor, wanted: Tensor, start: Tensor | int, rounding: float) -> bool:
    """Whole numbers may differ in a few places, where a tie has tipped an argmax."""
    if not wanted.is_floating_point():
        return bool((ours != wanted).sum() <= wanted.numel() // 500)
    finite, size = wanted.isfinite(), partial(torch.linalg.vector_norm, dtype=torch.float64)
    allowed = rounding * size((wanted - start).nan_to_num(0, 0, 0)) + 1e-6 * size(wanted[finite]) + 1e-30
    return torch.equal(ours.isfinite(), finite) and bool(size((ours - wanted)[finite]) <= allowed)
