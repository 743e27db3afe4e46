"""Runs any chain: compiles each stage, feeds it batches and stops at a non-finite value."""

import collections
import dataclasses
import functools
import operator
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from tscil_jax.batching import pad_rows
from tscil_jax.errors import InputError, NonFiniteError
from tscil_jax.model import Model
from tscil_jax.stages.contract import Stage, applies
from tscil_jax.state import Batch, Context, Slots, State, Task

SECONDS_PER_CALL = 12.0
"""Each call on a CPU maps its working memory anew, which costs about a seventh of a step."""

_MOST_STEPS_PER_CALL = 256

OnLoss = Callable[[str, float, int], None]
"""Takes a stage's name, the mean loss of a call, and how many of the stage's steps are done."""


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A point inside a task, and all that is needed to go on from it.

    Attributes:
        state: The learner.
        stage: How many stages of the chain are done.
        step: How many steps of the next stage are done.
        steps: How many it takes in all, if `step` is above 0.
        carry: That stage's carry as a flat list of arrays, if `step` is above 0.
        loss: The mean loss of the latest steps, for display.
    """

    state: State
    stage: int = 0
    step: int = 0
    steps: int = 0
    carry: list[Any] | None = None
    loss: float | None = None

    @property
    def share(self) -> float:
        """How much of the next stage is done, from 0 to 1."""
        return self.step / max(self.steps, 1)


class Driver:
    """Runs a chain on task after task, keeping each stage's compiled code between them.

    Many steps go into one compiled call, whose length follows the clock. Each step has its own key
    and the same code, so the result does not depend on where calls end or a run resumes.

    Args:
        chain: A stage or a chain.
        model: The frozen weights and the method's functions.
        seconds_per_call: How long a call may last, and so the longest wait for a snapshot. A call
            also ends with its epoch.
    """

    def __init__(
        self, chain: Stage, model: Model, seconds_per_call: float = SECONDS_PER_CALL
    ) -> None:
        self.stages = chain.stages
        self.model = model
        self._runners = [_Runner(stage, seconds_per_call) for stage in self.stages]

    @property
    def compilations(self) -> dict[str, dict[str, int]]:
        """How often each function of each stage has been compiled, by name."""
        return {runner.stage.name: dict(runner.compilations) for runner in self._runners}

    def init(self, seed: int) -> State:
        """Returns the state before the first task."""
        return State({"params": _initial_params(self.model, jax.random.key(seed))})

    def learn(self, state: State, task: Task, seed: int, *, defer: bool = False) -> State:
        """Returns the state after one more task.

        With `defer`, it leaves out the deferrable stages and the slots that they write, such as a
        closed-form `head`. `catch_up` brings those back, as does a task learned without `defer`.
        """
        last = collections.deque(self.snapshots(Snapshot(state), task, seed, defer=defer), maxlen=1)
        return last[0].state if last else state

    def catch_up(self, state: State) -> State:
        """Runs the deferrable stages whose slots `state` lacks, so that it can predict."""
        for stage, runner in zip(self.stages, self._runners, strict=True):
            if stage.deferrable and not state.kept.keys() >= {*stage.writes}:
                context = self._context(stage, state, None, first=False)
                written = runner.checked(
                    runner.whole(context, jax.random.key(0)), None, "its result"
                )
                state = _write(stage, state, written)
        return state

    def snapshots(
        self,
        start: Snapshot,
        task: Task,
        seed: int,
        on_loss: OnLoss | None = None,
        *,
        defer: bool = False,
    ) -> Iterator[Snapshot]:
        """Learns the rest of a task, yielding after each call and at the end of each stage.

        Any snapshot can be `start` again. The last has no scratch, and its `stage` is the number
        of stages. `on_loss` hears of every call, the last of a stage included.

        Raises:
            NonFiniteError: Before yielding anything that holds NaN or infinity.
        """
        state = start.state
        on_device = task if all(stage.host for stage in self.stages) else jax.device_put(task)
        for number in range(start.stage, len(self.stages)):
            stage, last = self.stages[number], number + 1 == len(self.stages)
            if defer and stage.deferrable:
                kept = {name: slot for name, slot in state.kept.items() if name not in stage.writes}
                state = state.replace(kept=kept)
            elif applies(stage.when, task.first):
                context = self._context(stage, state, task if stage.host else on_device, task.first)
                here = start if number == start.stage else Snapshot(state, number)
                written = yield from self._runners[number].run(context, here, task, seed, on_loss)
                state = _write(stage, state, written)
            elif not last:
                continue
            yield Snapshot(State(state.kept) if last else state, number + 1)

    def _context(self, stage: Stage, state: State, task: Any, first: bool) -> Context:
        slots = {k: v for k, v in (state.kept | state.scratch).items() if k in stage.needs(first)}
        place = jax.device_get if stage.host else jax.device_put
        return Context(self.model, task, place(slots), stage.name)


class _Runner:
    """One stage's compiled functions, and the pace of its steps."""

    def __init__(self, stage: Stage, seconds_per_call: float) -> None:
        def whole(context: Context, key: Array) -> Slots:
            return stage.finish(context, stage.init(context, key))

        def compiled(name: str, function: Callable[..., Any] | None) -> Any:
            def traced(*arguments: Any) -> Any:
                self.compilations[name] += 1
                # True float32 products, which a GPU does not give by default.
                with jax.default_matmul_precision("highest"):
                    return function(*arguments)  # type: ignore[misc]

            return function if stage.host else function and jax.jit(traced)

        loop = _host_loop if stage.host else _loop
        self.stage, self.compilations = stage, collections.Counter[str]()
        self.whole = compiled("function", whole)
        self.prepare = compiled("prepare", stage.prepare)
        self.init = compiled("init", stage.init)
        self.loop = compiled("step", functools.partial(loop, stage.step))
        self.end_epoch = compiled("end_epoch", stage.end_epoch)
        self.until = compiled("until", stage.until)
        self.finish = compiled("finish", stage.finish)
        self.seconds_per_call = seconds_per_call
        self.steps_per_call = 1

    def run(
        self, context: Context, start: Snapshot, task: Task, seed: int, on_loss: OnLoss | None
    ) -> Any:
        """Yields snapshots while there are steps, and returns the slots written."""
        stage, steps = self.stage, self.stage.steps(task)
        # Keyed by name, so that dropping one stage leaves the others' randomness as it was.
        stream = (seed, int(task.number), zlib.crc32(stage.name.encode()))
        init_key, step_key = _keys(np.array(stream, np.uint32))
        if self.prepare:
            context = context.replace(prepared=self.prepare(context))
        if steps == 0:
            return self.checked(self.whole(context, init_key), task, "its result")
        carry = self.init(context, init_key)
        if start.carry is not None:
            carry = _unflatten(carry, start.carry)
        rows, per_epoch, step = int(stage.rows(task)), steps // stage.epochs, start.step
        while step < steps:
            epoch, offset = divmod(step, per_epoch)
            order = np.random.default_rng((*stream, epoch)).permutation(rows).astype(np.int32)
            count = min(self.steps_per_call, per_epoch - offset)
            index = order[offset * stage.batch_size :][: count * stage.batch_size]
            began = time.perf_counter()
            carry, done, loss = self.loop(
                context, carry, self._batches(index, step, steps), np.int32(count), step_key
            )
            step += int(done)
            pace = self.seconds_per_call * count / (time.perf_counter() - began)
            self.steps_per_call = int(np.clip(pace, 1, _MOST_STEPS_PER_CALL))
            if not np.isfinite(loss):
                raise self._non_finite(task, f"the loss at step {step} of {steps}")
            if on_loss:
                on_loss(stage.name, float(loss) / count, step)
            if self.end_epoch and step % per_epoch == 0:
                carry = self.end_epoch(context, carry)
            if self.until and step % per_epoch == 0 and self.until(context, carry):
                break
            if step < steps:
                leaves = self.checked(_flatten(carry), task, f"its carry after step {step}")
                yield Snapshot(start.state, start.stage, step, steps, leaves, float(loss) / count)
        return self.checked(self.finish(context, carry), task, "its result")

    def _batches(self, index: np.ndarray, step: int, steps: int) -> Batch:
        """Stacks a call's batches, padded so that every call has the same shape."""
        shape = (_MOST_STEPS_PER_CALL, self.stage.batch_size)
        columns: list[Any] = [
            pad_rows(column, shape[0] * shape[1]).reshape(shape)
            for column in (index, np.ones(len(index), np.float32))
        ]
        numbers = np.arange(step, step + shape[0], dtype=np.int32)
        columns += [
            numbers,
            *(np.full_like(numbers, n) for n in (steps, steps // self.stage.epochs)),
        ]
        return Batch(*columns)

    def checked(self, tree: PyTree, task: Task | None, what: str) -> PyTree:
        """Returns `tree`, unless it holds a NaN or an infinity that the stage does not allow."""
        if self.stage.finite:
            for leaf in map(np.asarray, _flatten(tree)):
                if jnp.issubdtype(leaf.dtype, jnp.inexact) and not np.isfinite(leaf).all():
                    raise self._non_finite(task, what)
        return tree

    def _non_finite(self, task: Task | None, what: str) -> NonFiniteError:
        name = self.stage.name
        tunable = "learning_rate" in self.stage.options
        place = "Stage" if task is None else f"Task {int(task.number) + 1}, stage"
        return NonFiniteError(
            f"{place} {name}: {what} is not finite."
            + (f" Lower options.{name}.learning_rate." if tunable else "")
        )


def _loop(
    step: Any, context: Context, carry: PyTree, batches: Batch, count: Array, key: Array
) -> Any:
    """Takes `count` steps, or fewer if a loss is not finite. Also returns their number and loss."""

    def unfinished(loop: Any) -> Array:
        _, done, total = loop
        return (done < count) & jnp.isfinite(total)

    def advance(loop: Any) -> Any:
        carry, done, total = loop
        batch = jax.tree.map(lambda stacked: stacked[done], batches)
        carry, loss = step(context, carry, batch, jax.random.fold_in(key, batch.step))
        return carry, done + 1, total + jnp.float32(loss)

    return jax.lax.while_loop(unfinished, advance, (carry, jnp.int32(0), jnp.float32(0)))


def _host_loop(
    step: Any, context: Context, carry: PyTree, batches: Batch, count: int, key: Array
) -> Any:
    """Does what `_loop` does, uncompiled."""
    carry, done, total = jax.tree.map(np.array, carry), 0, 0.0
    while done < count and np.isfinite(total):
        batch = jax.tree.map(operator.itemgetter(done), batches)
        carry, loss = step(context, carry, batch, jax.random.fold_in(key, batch.step))
        done, total = done + 1, total + float(loss)
    return carry, done, total


@jax.jit
def _initial_params(model: Model, key: Array) -> PyTree:
    return model.embedding.init(model.backbone, key)


@jax.jit
def _keys(stream: Array) -> tuple[Array, ...]:
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(stream[0]), stream[1]), stream[2])
    return tuple(jax.random.split(key))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _flatten(carry: PyTree) -> list[Any]:
    return [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(carry)]


def _unflatten(like: PyTree, saved: list[Any]) -> PyTree:
    leaves, structure = jax.tree.flatten(like)
    restored = [
        jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        if _is_key(leaf)
        else jax.device_put(data)
        for leaf, data in zip(leaves, saved, strict=True)
    ]
    return jax.tree.unflatten(structure, restored)


def _write(stage: Stage, state: State, written: Any) -> State:
    declared = {*stage.writes, *stage.scratch}
    if not isinstance(written, dict) or not written.keys() <= declared:
        got = sorted(written) if isinstance(written, dict) else type(written).__name__
        raise InputError(
            f"{stage.name} must return a dict of the slots in its `writes` and `scratch`, "
            f"{sorted(declared)}, but returned {got}."
        )
    for name, value in written.items():
        if not _is_plain(value):
            raise InputError(
                f"{stage.name} wrote something to {name!r} that a checkpoint cannot hold. Use "
                "arrays of numbers, in lists, tuples and dicts with string keys."
            )
    return State(
        state.kept | {name: written[name] for name in stage.writes if name in written},
        state.scratch | {name: written[name] for name in stage.scratch if name in written},
    )


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return not _is_key(value) and value.dtype.kind not in "OSUMm"
    return value is None or isinstance(value, int | float)
