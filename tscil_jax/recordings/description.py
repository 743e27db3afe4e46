"""What a file means: found once, shown to the user, and stored with the model."""

import dataclasses
import enum
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tscil_jax.errors import InputError
from tscil_jax.recordings.collection import Sensor
from tscil_jax.recordings.labels import Labels
from tscil_jax.recordings.names import class_names, name_key
lazy from tscil_jax.recordings.table import Coded, Table

HOLDS_TEXT = "it holds text"
"""The reason given for a column that might be named as the label."""


class Role(enum.StrEnum):
    """What a column is for."""

    CHANNEL = "channel"
    STEP = "time step"
    CLOCK = "clock"
    OTHER_CLOCK = "second clock"
    LABEL = "label"
    ONE_HOT = "one class"
    ID = "id"
    GROUP = "group"
    APART = "keeps apart"
    LEFT_OUT = "left out"
    DOUBTFUL = "doubtful"


class Verdict(NamedTuple):
    """One column's role, and the reason for it. A reason quotes no value, since models keep it."""

    name: str
    role: Role
    why: str


class Doubt(NamedTuple):
    """Something that a file cannot tell, with every option that settles it.

    Attributes:
        text: Both, in words.
        minor: Whether the file can still be described, as one without labels can.
    """

    text: str
    minor: bool = False


@dataclasses.dataclass(frozen=True)
class Description:
    """How a file is read.

    Attributes:
        dialect: Its format, separator and header, in words.
        columns: Each column's role, in the file's order. Arrays have none.
        wide: Whether a row is a series, and not a time step.
        group: The place of the column that names the person or session.
        counts: Whether the clock only counts steps.
        clock: The clock's unit, and how that is known.
        notes: What else the user should know, such as an option that a model remembered.
    """

    dialect: str
    columns: tuple[Verdict, ...] = ()
    wide: bool = False
    group: int | None = None
    counts: bool = False
    clock: str = ""
    notes: tuple[str, ...] = ()

    def places(self, *roles: Role) -> list[int]:
        """Returns the places of the columns that have these roles, role by role."""
        return [at for role in roles for at, one in enumerate(self.columns) if one.role == role]

    def labels(self, table: Table) -> Coded | None:
        """Returns the label of each of a table's rows, if its columns have them."""
        for at in self.places(Role.LABEL):
            return table.columns[at].coded if table.columns[at].coded.texts else None
        if not (places := self.places(Role.ONE_HOT)):
            return None
        lit = table.values(places) > 0
        if (several := lit.sum(axis=0) > 1).any():
            raise InputError(
                f"{table.place(int(several.argmax()))}: more than one class has a 1. Keep one."
            )
        codes = np.where(lit.any(axis=0), lit.argmax(axis=0), -1)
        return Coded(class_names([table.names[at] for at in places]), codes)

    @property
    def shown(self) -> list[Verdict]:
        """The columns, with all time steps of a wide table as one."""
        steps = [one for one in self.columns if one.role == Role.STEP]
        span = [steps[0]._replace(name=f"{steps[0].name} to {steps[-1].name}")] if steps else []
        return [*(one for one in self.columns if one.role != Role.STEP), *span]

    def summary(self) -> list[str]:
        """Returns a line on each column that is no channel."""
        return [
            f"{one.name or 'A column with no name'}: {one.role}, as {one.why}"
            + f"; {self.clock}" * (one.role == Role.CLOCK)
            for one in self.columns
            if one.role not in (Role.CHANNEL, Role.STEP)
        ]

    def to_json(self) -> dict[str, Any]:
        """Returns what a model keeps of it."""
        columns = [[*map(str, one)] for one in self.shown]
        return {"dialect": self.dialect, "columns": columns, "clock": self.clock}


@dataclasses.dataclass(frozen=True)
class Taught:
    """What a model knows of its files. Without a model, nothing.

    Attributes:
        sensor: The channels, rate and windows that it takes.
        options: What the user has said about columns.
        description: That of its first file. It is None for a model of 0.4.0, which went by names.
        classes: Its labels.
    """

    sensor: Sensor | None = None
    options: Mapping[str, Any] = frozendict()
    description: Mapping[str, Any] | None = frozendict()
    classes: Labels = dataclasses.field(default_factory=lambda: np.zeros(0))

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each column in its first file, by `name_key`."""
        columns = (self.description or {}).get("columns", ())
        return {name_key(name): Role(role) for name, role, _ in columns}


def with_options(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a model remembers after more options. Ignored columns add up."""
    ignore = [*dict.fromkeys([*old.get("ignore", ()), *new.get("ignore", ())])]
    return {**old, **new} | ({"ignore": ignore} if ignore else {})


def flag(option: str, value: str | Iterable[str]) -> str:
    """Spells an option so that it can be pasted into a shell."""
    names = [value] if isinstance(value, str) else [name.replace(",", " ") for name in value]
    text = shlex.quote(",".join(names))
    return f"--{option}{'=' if text.startswith('-') else ' '}{text}"
