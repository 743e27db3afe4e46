"""What a user can say about a file, where the file itself does not."""

import dataclasses
import re
from typing import Any

from tscil_jax.errors import InputError, check_choice, check_count, check_number
from tscil_jax.series import MAX_STEPS_PER_SAMPLE

LAYOUTS = ("wide", "long")
SECONDS = frozendict(
    {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
)

_DURATION = re.compile(rf"(\d+\.?\d*|\.\d+) ?({'|'.join(SECONDS)})")


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a file. What is left empty is found from the file, or taken from the model.

    Attributes:
        window: Cuts recordings into series of this many steps, or of a duration such as `2.5s`.
        stride: The same, from the start of one window to that of the next. By default one window.
        rate: The file's steps per second, if it has no time column or one that does not tell.
        label: The name of the column of labels.
        id: The name of the column that says which series a row belongs to.
        time: The name of the time column.
        ignore: Columns to leave out.
        layout: `wide` for a row per series, or `long` for a row per time step.
        decimal: The decimal mark, `.` or `,`. The other may then separate thousands.
    """

    window: int | str | None = None
    stride: int | str | None = None
    rate: float | None = None
    label: str = ""
    id: str = ""
    time: str = ""
    ignore: tuple[str, ...] = ()
    layout: str = ""
    decimal: str = ""

    def __post_init__(self) -> None:
        for name in ("window", "stride"):
            value = getattr(self, name)
            if isinstance(value, str) and value.isdecimal():
                object.__setattr__(self, name, value := int(value))
            if isinstance(value, str) and not _DURATION.fullmatch(value):
                raise InputError(
                    f"{name} must be a number of steps, or a duration such as 2.5s, not {value!r}."
                )
            if not isinstance(value, str | None):
                check_count(name, value, most=MAX_STEPS_PER_SAMPLE)
        if self.rate is not None:
            check_number("rate", self.rate, positive=True)
        names = self.ignore.split(",") if isinstance(self.ignore, str) else self.ignore
        object.__setattr__(self, "ignore", tuple(str(name).strip() for name in names if name != ""))
        if self.layout:
            check_choice("layout", self.layout, LAYOUTS)
        if self.decimal:
            check_choice("decimal", self.decimal, (".", ","))

    @property
    def columns(self) -> dict[str, Any]:
        """What it says of the columns, which a model remembers for later files."""
        return {k: getattr(self, k) for k in ("label", "id", "time", "ignore") if getattr(self, k)}

    def steps(self, name: str, rate: float | None, source: str) -> int | None:
        """Returns `window` or `stride` as a number of steps."""
        value = getattr(self, name)
        if not isinstance(value, str):
            return value
        if rate is None:
            raise InputError(
                f"{source} does not tell its sample rate, so --{name} {value} has no length. Give "
                "--rate, or a number of steps."
            )
        number, unit = _DURATION.fullmatch(value).groups()  # type: ignore[union-attr]
        steps = round(float(number) * SECONDS[unit] * rate)
        if steps < (2 if name == "window" else 1):
            raise InputError(
                f"{source} has {rate:.4g} steps per second, so --{name} {value} is too short. If "
                "its time column is not in seconds, give --rate."
            )
        return steps
