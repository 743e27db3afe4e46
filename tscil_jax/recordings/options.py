"""What a user can say about a file, where the file itself does not."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from tscil_jax.errors import InputError, as_text, check_choice, check_count, check_number, suggest
from tscil_jax.recordings.names import SECONDS
from tscil_jax.series import MAX_STEPS_PER_SAMPLE

FILE, FOLDER, STEPS = "file", "folder", "steps"
CHOICES = frozendict(
    layout=("wide", "long"),
    decimal=(".", ","),
    label_from=(FILE, FOLDER),
    time_unit=("ns", "us", "ms", "s", "min", "h", "days", STEPS),
    join=("yes", "no"),
)
RATES = (5e-6, 1e7)
"""The rates that a sensor may have: from a step in two days to ten million in a second."""

_DURATION = re.compile(rf"(\d+\.?\d*|\.\d+) ?({'|'.join(SECONDS)})")
_REMEMBERED = ("label", "id", "time", "group", "ignore", "columns", "channels")


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read files. What is left empty is found from the files, or taken from the model.

    Attributes:
        window: Cuts recordings into series of this many steps, or of a duration such as `2.5s`.
        stride: The same, from the start of one window to that of the next. By default one window.
        rate: The steps per second of files that do not tell.
        label: The column of labels, or several columns of 0 and 1 separated by commas.
        label_from: `file` or `folder`, to take each recording's label from that name.
        as_: One label for all. Outside Python it is called `as`.
        labels: A second file, which says from when to when each label holds.
        id: The column that says which series a row belongs to, or `file` if each file is one.
        group: The column that names the person or session, or `file` or `folder`.
        time: The clock's column.
        time_unit: The unit of its numbers. `steps` says that they give only an order.
        channels: The columns that are channels.
        ignore: Columns to leave out, or sensors where each has a file.
        columns: Names for the columns of a file with no header.
        join: `yes` if files side by side are sensors of one recording, and `no` if they are not.
        layout: `wide` for a row per series, or `long` for a row per time step.
        decimal: The decimal mark, `.` or `,`. The other may then separate thousands.
        encoding: That of text files, if it is not UTF-8.
    """

    window: int | str | None = None
    stride: int | str | None = None
    rate: float | None = None
    label: str = ""
    label_from: str = ""
    as_: str = ""
    labels: str = ""
    id: str = ""
    group: str = ""
    time: str = ""
    time_unit: str = ""
    channels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    join: str = ""
    layout: str = ""
    decimal: str = ""
    encoding: str = ""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Reading:
        """Takes keywords or a config's keys. None is as good as leaving one out."""
        given = {key.removesuffix("_"): value for key, value in options.items()}
        for key in given.keys() - cls().options:
            raise InputError(f"There is no option {key!r}. {suggest(key, cls().options)}")
        return cls(**{k + "_" * (k == "as"): v for k, v in given.items() if v is not None})

    def __post_init__(self) -> None:
        tidy: dict[str, Any] = {"labels": as_text("labels", self.labels)}
        for name in ("window", "stride"):
            value = getattr(self, name)
            if isinstance(value, str) and value.isdecimal():
                tidy[name] = value = int(value)
            if isinstance(value, str) and not _DURATION.fullmatch(value):
                raise InputError(
                    f"{name} must be a number of steps, or a duration such as 2.5s, not {value!r}."
                )
            if not isinstance(value, str | None):
                check_count(name, value, most=MAX_STEPS_PER_SAMPLE)
        for name in ("label", "as_", "id", "group", "time"):
            tidy[name] = str(getattr(self, name)).strip()
        for name in ("channels", "ignore", "columns"):
            names = value.split(",") if isinstance(value := getattr(self, name), str) else value
            tidy[name] = tuple(str(one).strip() for one in names if one != "")
        vars(self).update(tidy)
        for name, choices in CHOICES.items():
            if getattr(self, name):
                check_choice(name, getattr(self, name), choices)
        if self.rate is not None:
            check_number("rate", self.rate, positive=True)
            if not RATES[0] <= self.rate <= RATES[1]:
                raise InputError(f"No sensor has a rate of {self.rate:g} Hz. Correct --rate.")
        if sum(map(bool, (self.label, self.label_from, self.as_, self.labels))) > 1:
            raise InputError("Give only one of --label, --label-from, --as and --labels.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"{error}. Name one such as cp1252 or utf-16.") from None

    @property
    def options(self) -> dict[str, Any]:
        """Its fields, under the names that flags and configs have."""
        return {key.removesuffix("_"): value for key, value in vars(self).items()}

    @property
    def remembered(self) -> dict[str, Any]:
        """What it says of named columns, which a model keeps for later files that have them."""
        kept = {key: getattr(self, key) for key in _REMEMBERED if getattr(self, key)}
        return {k: v for k, v in kept.items() if not (k == "group" and v in (FILE, FOLDER))}

    @property
    def labels_elsewhere(self) -> bool:
        """Whether labels come from something other than a column."""
        return bool(self.label_from or self.as_ or self.labels)

    def seconds(self, name: str) -> float | None:
        """Returns `window` or `stride` in seconds, if it was given as a duration."""
        found = _DURATION.fullmatch(str(getattr(self, name)))
        return float(found[1]) * SECONDS[found[2]] if found else None

    def steps(self, name: str, rate: float | None, source: str) -> int | None:
        """Returns `window` or `stride` as a number of steps."""
        value, seconds = getattr(self, name), self.seconds(name)
        if seconds is None:
            return value
        if rate is None:
            raise InputError(
                f"{source} does not tell its sample rate, so --{name} {value} has no length. Give "
                "--rate, or a number of steps."
            )
        steps = round(min(seconds * rate, 2**60))
        if steps < (2 if name == "window" else 1):
            raise InputError(
                f"{source} has {rate:.4g} steps per second, so --{name} {value} is too short. If "
                "that rate is wrong, name its clock's unit with --time-unit."
            )
        return steps
