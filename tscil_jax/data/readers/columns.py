"""What a table's columns are for, going by their names."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

from tscil_jax.data.readers.reading import SECONDS, Reading
from tscil_jax.errors import InputError

NAMES = frozendict(
    {
        "label": ("label", "labels", "class", "target", "activity"),
        "id": ("id", "series id", "series", "sample id", "sample", "recording id", "recording"),
        "time": (
            *("time", "timestamp", "time stamp", "datetime", "date time", "t", "seconds"),
            *("seconds elapsed", "step", "time step", "timestep", "time idx", "frame", "date"),
        ),
        "group": ("subject", "subject id", "user", "user id", "participant", "session", "trial"),
    }
)
"""The usual names for each role, best first. No column with one of them is a channel."""

_UNIT = re.compile(rf"(.+) ({'|'.join(SECONDS)})")
_ROW_NUMBERS = re.compile(r"|index|idx|unnamed: 0|index level 0")
_STEP = re.compile(r"(t|)(\d+) (\D.*)|(|.*?\D)(\d+(?:\.\d+)?)(\D*)")
_CHANNEL_WORDS = re.compile(r"ch|chan|channel|sensor|electrode|dim|axis|emg|eeg|ecg|acc|gyro")


def tidy(name: str) -> str:
    """Returns a name or a label without the spaces and quotes that saving may have added."""
    name = unicodedata.normalize("NFC", name).strip()
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name


def _words(name: str) -> str:
    return re.sub(r"[\s_\-()\[\]#]+", " ", tidy(name).casefold().replace("μ", "u")).strip()


def time_unit(name: str) -> float | None:
    """Returns the seconds in a time column's unit, if its name gives that, as in `time_ms`."""
    found = _UNIT.fullmatch(_words(name))
    return SECONDS[found[2]] if found else 1.0 if _words(name).startswith("seconds") else None


@dataclasses.dataclass(frozen=True)
class Columns:
    """The places of a header's columns, by role."""

    label: int | None
    id: int | None
    time: int | None
    row_numbers: int | None
    groups: list[int]
    values: list[int]
    unnamed: list[int]


class Roles:
    """Recognises columns by the names that the user gives, or else by the usual ones."""

    def __init__(self, reading: Reading) -> None:
        self._given = {role: getattr(reading, role, "") for role in NAMES}
        self._ignored = {*map(_words, reading.ignore)}
        self._known = {*map(_words, self._given.values()), *sum(NAMES.values(), ())} - {""}

    def name(self, role: str) -> str:
        """Returns what a column of that role is expected to be called."""
        return self._given[role] or NAMES[role][0]

    def absent(self, header: Sequence[str]) -> list[str]:
        """Returns the flags that name a column which the header lacks."""
        keys = {*map(self._key, header)}
        return [f"--{r} {n}" for r, n in self._given.items() if n and self._key(n) not in keys]

    def any_in(self, row: Sequence[str]) -> bool:
        """Says whether a row holds the name of some role. They are looked for at either end."""
        return any(self._key(cell) in self._known for cell in (*row[:32], *row[32:][-32:]))

    def assign(self, header: Sequence[str], source: object) -> Columns:
        """Gives each column its role."""
        keys, places = [*map(self._key, header)], dict[str, int]()
        for place, key in enumerate(keys):
            if key and key not in self._ignored and places.setdefault(key, place) != place:
                raise InputError(
                    f"{source}: columns {places[key] + 1} and {place + 1} of the header are both "
                    f"called {header[place]!r}. Rename or remove one."
                )
        places = {key: at for key, at in places.items() if _words(header[at]) not in self._ignored}
        given = {self._key(name) for name in self._given.values()}

        def find(role: str) -> int | None:
            names = (self._key(self._given[role]), *(n for n in NAMES[role] if n not in given))
            return next((places[name] for name in names if name in places), None)

        label, series, time = map(find, ("label", "id", "time"))
        numbering = [place for key, place in places.items() if _ROW_NUMBERS.fullmatch(key)]
        taken = {label, series, time, *numbering}
        return Columns(
            label,
            series,
            time,
            row_numbers=0 if not keys[0] else next(iter(numbering), None),
            groups=[at for key, at in places.items() if key in NAMES["group"] and at not in taken],
            values=[at for key, at in places.items() if key not in self._known and at not in taken],
            unnamed=[place for place, key in enumerate(keys) if place and not key],
        )

    def _key(self, name: str) -> str:
        words = _words(name)
        timed = _UNIT.fullmatch(words)
        if timed and timed[1] in NAMES["time"]:
            return timed[1]
        # Signs tell channels such as x+ and x- apart.
        return words + "-" * (tidy(name).count("-") if words not in self._known else 0)


def as_steps(names: Sequence[str]) -> dict[str, list[int]] | str:
    """Reads names such as t0, t1 or x_0, x_1, y_0, y_1 as the time steps of a wide table.

    Returns:
        Each channel's places among `names`, in order of time, or else why they are no such names.
    """
    channels: dict[str, dict[float, int]] = {}
    for place, name in enumerate(names):
        found = _STEP.fullmatch(re.sub(r"[\s_:]+", " ", tidy(name).casefold()))
        if found is None:
            return f"the column {name!r} has no step's number"
        channel = found[3] or f"{found[4]} {found[6]}"
        channel = re.sub(r"[ .-]+(t|step)?[ .-]*$", "", channel).strip().replace(" ", "_")
        number = float(found[2] or found[5]) * (-1 if found[4] in ("-", "t-") else 1)
        if channels.setdefault(channel, {}).setdefault(number, place) != place:
            return f"the column {name!r} has the number of another"
    longest = max(channels.values(), key=len)
    for steps in channels.values():
        if steps.keys() != longest.keys() or len(steps) < 2:
            return f"the column {names[min(steps.values())]!r} does not belong to a series"
    return {channel: [steps[at] for at in sorted(steps)] for channel, steps in channels.items()}


def are_channels(steps: dict[str, list[int]]) -> bool:
    """Says whether what `as_steps` found is more likely a few numbered channels, as in ch1, ch2."""
    return all(_CHANNEL_WORDS.fullmatch(name) and len(at) <= 4 for name, at in steps.items()) or (
        len(steps) == 1
        and all(_CHANNEL_WORDS.fullmatch(name) and len(at) <= 64 for name, at in steps.items())
    )
