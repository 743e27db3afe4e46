"""What a stage is, and how stages join into a chain."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from jaxtyping import Array, Float, PyTree

from tscil_jax.errors import InputError, check_choice, check_count
from tscil_jax.parts import Part, repeated_name
from tscil_jax.state import Batch, Context, Slots, Task

WHEN = ("always", "first", "later")


def applies(when: str, first: bool) -> bool:
    """Says whether something marked with one of `WHEN` runs on the first or a later task."""
    return when in ("always", "first" if first else "later")


def union(*groups: Iterable[str]) -> tuple[str, ...]:
    """Joins groups of slot names, keeping the first of each."""
    return tuple(dict.fromkeys(name for group in groups for name in group))


def check_slot_names(part: Part, *fields: str) -> None:
    """Refuses a bare string where a tuple of slot names belongs."""
    for field in fields:
        if isinstance(names := getattr(part, field), str):
            raise InputError(f"{part.name}: {field} must be a tuple, such as ({names!r},).")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stage(Part):
    """One phase of learning a task, as pure functions that the driver compiles and runs.

    The driver calls `init`, then `step` on every batch of every epoch, then `finish`. A stage
    without `step` is one-shot.

    Attributes:
        prepare: `(context)` to `context.prepared`, for work that every step would repeat. It is
            never saved: a resumed run computes it again.
        init: `(context, key)` to the carry, which may be any pytree.
        step: `(context, carry, batch, key)` to the next carry and a scalar loss.
        end_epoch: `(context, carry)` to the next carry.
        until: `(context, carry)` to whether to skip the remaining epochs. It follows `end_epoch`.
        finish: `(context, carry)` to a dict of the slots written. By default that is the carry.
        reads: The slots it needs.
        later_reads: Slots it also needs from the second task on.
        writes: The slots it writes that outlive the task.
        scratch: The slots it writes that are deleted with the task.
        when: `always`, or only on the `first` task, or only on `later` ones.
        epochs: Passes over the rows, each in a new random order.
        batch_size: Rows per step.
        rows: The number of rows in an epoch. By default they are the task's samples.
        passes: Trips through the backbone per row: 1 to embed, 2 to train. Time estimates use it,
            and a config's `epochs` applies to the stages that train.
        later_passes: Further trips per row from the second task on, as replay makes.
        host: Whether it runs without `jit` on NumPy arrays, as for float64. Its steps get a copy
            of the carry, and may change that in place.
        deferrable: Whether only predictions need what it writes, so that it can wait until one is
            wanted. It must be one-shot, and use neither the task, nor scratch, nor its key.
        finite: Whether NaN or infinity in its carry or slots stops the run.
        keeps_samples: Whether a slot in `writes` holds series, or anything else per sample.
        additive: Whether it may be given a task in any parts, one after another, with the same
            outcome. If all of a chain is additive or deferrable, large inputs need little memory.
        new_classes_only: Whether it would go wrong on more samples of a class that it knows.
        members: The stages of a chain. Use `chain` to set it.
    """

    prepare: Callable[[Context], PyTree] | None = None
    init: Callable[[Context, Array], PyTree] = lambda context, key: {}
    step: Callable[[Context, PyTree, Batch, Array], tuple[PyTree, Float[Any, ""]]] | None = None
    end_epoch: Callable[[Context, PyTree], PyTree] | None = None
    until: Callable[[Context, PyTree], Any] | None = None
    finish: Callable[[Context, PyTree], Slots] = lambda context, carry: carry
    reads: tuple[str, ...] = ()
    later_reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    when: str = "always"
    epochs: int = 1
    batch_size: int = 16
    rows: Callable[[Task], Any] = lambda task: task.size
    passes: int = 0
    later_passes: int = 0
    host: bool = False
    deferrable: bool = False
    finite: bool = True
    keeps_samples: bool = False
    additive: bool = False
    new_classes_only: bool = False
    members: tuple[Stage, ...] | None = None

    def __post_init__(self) -> None:
        check_choice("when", self.when, WHEN)
        check_count("epochs", self.epochs, least=0)
        check_count("batch_size", self.batch_size, most=65_536)
        check_slot_names(self, "reads", "later_reads", "writes", "scratch")
        if self.step is not None and self.deferrable:
            raise InputError(f"{self.name}: only a stage without `step` can be deferred.")

    @property
    def stages(self) -> tuple[Stage, ...]:
        """What the driver runs in turn: a chain's members, or else this stage alone."""
        if self.members is None:
            return (self,)
        return tuple(stage for member in self.members for stage in member.stages)

    @property
    def parts(self) -> tuple[Part, ...]:
        """A chain's members, or a training stage's losses."""
        return super().parts if self.members is None else self.members

    def with_parts(self, parts: tuple[Any, ...]) -> Stage:
        """Returns this stage built around other members or losses."""
        return super().with_parts(parts) if self.members is None else chain(*parts, name=self.name)

    def __str__(self) -> str:
        if self.members is None:
            return repr(self)
        return "\n  ".join([f"{self.name}:", *map(repr, self.stages)])

    def needs(self, first: bool) -> tuple[str, ...]:
        """Returns the slots it reads on the first task, or on a later one."""
        return union(self.reads, () if first else self.later_reads)

    def steps(self, task: Task) -> int:
        """Returns how many steps it takes on `task`, if it does not stop early."""
        if self.step is None or not applies(self.when, task.first):
            return 0
        return self.epochs * -(-int(self.rows(task)) // self.batch_size)


def one_shot(name: str, function: Callable[[Context, Array], Slots], **fields: Any) -> Stage:
    """Makes a stage of one function from `(context, key)` to the slots it writes.

    Args:
        name: The stage's name.
        function: Its work.
        **fields: Fields of `Stage`, such as `reads` and `writes`.
    """
    return Stage(name, init=function, **fields)


def copy_slot(
    name: str, source: str, target: str, *, scratch: bool = False, when: str = "always"
) -> Stage:
    """Makes a stage that copies one slot to another, which is kept unless `scratch` is true."""
    return one_shot(
        name,
        lambda context, key: {target: context[source]},
        reads=(source,),
        when=when,
        **{"scratch" if scratch else "writes": (target,)},
    )


def chain(*stages: Stage, name: str = "chain") -> Stage:
    """Joins stages, or other chains, into a stage that runs them in order.

    Raises:
        InputError: If two of them share a name. Names key their options and their randomness.
    """
    for stage in stages:
        if not isinstance(stage, Stage):
            raise InputError(
                f"A chain takes stages, not {stage!r}. Call a factory first, and put a loss "
                "inside a training stage."
            )
    flat = [stage for member in stages for stage in member.stages]
    if (repeated := repeated_name(flat)) is not None:
        raise InputError(f"Two stages are named {repeated!r}. Rename one with stage.named(...).")
    return Stage(
        name,
        members=stages,
        reads=union(slot for _, slot in _unmet(flat, set(), first=True)),
        later_reads=union(slot for _, slot in _unmet(flat, set(), first=False)),
        writes=union(*(stage.writes for stage in flat)),
        scratch=union(*(stage.scratch for stage in flat)),
        keeps_samples=any(stage.keeps_samples for stage in flat),
    )


def check_order(stage: Stage, given: Iterable[str]) -> set[str]:
    """Refuses a chain in which, on any task, a stage reads a slot that nothing has written yet.

    Args:
        stage: A stage or a chain.
        given: The slots that exist before the first task.

    Returns:
        The slots that are kept after the first task.
    """
    for slot in sorted(set(stage.scratch) & {*stage.writes, *given}):
        raise InputError(f"The slot {slot!r} is both kept and scratch. Use two names.")
    kept = set(given)
    for first in (True, False):
        for reader, slot in _unmet(stage.stages, kept, first):
            usable = [
                s.name
                for s in stage.stages
                if applies(s.when, first) and slot in {*s.writes, *s.scratch} - {*s.needs(first)}
            ]
            remedy = f"Put {usable[0]} before it" if usable else "Add a stage that writes it"
            raise InputError(
                f"On {'the first task' if first else 'later tasks'}, {reader.name} reads the slot "
                f"{slot!r} before anything has written it. {remedy}, or remove what reads it."
            )
        if first:
            kept.update(*(s.writes for s in stage.stages if applies(s.when, first)))
    return kept


def _unmet(stages: Iterable[Stage], given: set[str], first: bool) -> list[tuple[Stage, str]]:
    written, unmet = set(given), []
    for stage in stages:
        if applies(stage.when, first):
            unmet += [(stage, slot) for slot in stage.needs(first) if slot not in written]
            written.update(stage.writes, stage.scratch)
    return unmet
