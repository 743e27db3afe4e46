"""What the names of columns and files hint at. Roles follow from the data first, and then these."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence

SECONDS = frozendict(
    {
        name: seconds
        for seconds, names in (
            (1e-9, "ns nsec nanos nanosecond nanoseconds"),
            (1e-6, "us usec micros microsecond microseconds"),
            (1e-3, "ms msec millis millisecond milliseconds"),
            (1.0, "s sec secs second seconds"),
            (60.0, "min minutes"),
            (3600.0, "h hours"),
            (86_400.0, "days"),
        )
        for name in names.split()
    }
)

USUAL = frozendict(
    label=("label", "labels", "class", "target", "activity"),
    id=("id", "series id", "series", "sample id", "sample", "recording id", "recording"),
    part=("trial", "trial id", "take", "repetition", "rep", "segment", "segment id"),
    group=(
        *("subject", "subject id", "user", "user id", "participant", "participant id", "person"),
        *("session", "session id"),
    ),
    time=("time", "timestamp", "time stamp", "datetime", "date time", "seconds", "seconds elapsed"),
    step=("t", "step", "time step", "timestep", "time idx", "frame", "date"),
    row=("index", "idx", "unnamed: 0", "index level 0"),
)
"""The usual whole names for each role, best first. Those under `step` are a clock's or not."""

_PARTLY = frozendict(
    label=r"labels?|class|activity|target",
    time=r"\w*time|\w*stamp|epoch|elapsed|clock|unix|utc|date|ts|ticks?|(milli|micro|nano)\w*",
    count=r"\w*count(er)?|cnt|packet|pkt|seq\w*|index|idx|row|line|frame|sample|no|nr|num\w*",
    key=r"id|uid|serial|device|subject|user|participant|person|session|trial|version",
    battery=r"v?batt?|battery\w*|charge|soc",
)
_MOTION = r"acc|acce\w*|acg|gyr\w*|mag|magn\w*|grav\w*"
_SENSORS = re.compile(
    rf"{_MOTION}|\w*accel\w*|orient\w*|rot\w*|quat\w*|euler|baro\w*|pressure|compass|location|gps"
    r"|temp|temperature|light|microphone|pedometer|proximity|hr|heart\w*|e[cemo]g|ppg|eda|imu|sensor"
    r"|linear|total|raw|(un)?calibrated"
)
_STEP = re.compile(r"(t|)(\d+) (\D.*)|(|.*?\D)(\d+(?:\.\d+)?)(\D*)")
_CHANNEL_WORDS = re.compile(r"ch|chan|channel|sensor|electrode|dim|axis|emg|eeg|ecg|acc|gyro")


def tidy(name: str) -> str:
    """Returns a name or a label without the spaces and quotes that saving may have added."""
    name = unicodedata.normalize("NFC", name).strip()
    return name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name


def name_key(name: str) -> str:
    """Returns what the spellings of one name share, such as `acc_x` and `Acc X`."""
    return re.sub(r"[\s_,]", "", name.casefold())


@functools.lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Splits a name at punctuation and at capitals, in lower case."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", tidy(name))
    return tuple(re.findall(r"[^\s_\-()\[\]#,/.%]+", spaced.casefold().replace("μ", "u")))


def time_unit(name: str) -> str | None:
    """Returns the unit that a clock's name gives, as `time_ms` does."""
    *earlier, last = words(name) or ("",)
    return next((w for w in (last, *(w for w in earlier if len(w) > 1)) if w in SECONDS), None)


def bare(name: str) -> str:
    """Returns a name's words, less a unit of time at the end."""
    found = words(name)
    return " ".join(found[:-1] if len(found) > 1 and found[-1] in SECONDS else found)


@functools.lru_cache(maxsize=4096)
def usual_role(name: str) -> tuple[str, int]:
    """Returns the role for which this is a usual name and how usual it is, or an empty role."""
    plain = " ".join(words(name))
    for role, names in USUAL.items():
        if (key := bare(name) if role in ("time", "step") else plain) in names:
            return role, names.index(key)
    return "", 0


def hints_at(kind: str, name: str) -> bool:
    """Says whether a word of the name is typical of a label, time, count, key or battery."""
    if kind == "time" and len(words(name)) == 1 and len(time_unit(name) or "") > 1:
        return True
    return any(re.fullmatch(_PARTLY[kind], word) for word in words(name))


def find(name: str, header: Sequence[str]) -> list[int]:
    """Returns the places of the columns that a user's name means, by the closest likeness."""
    for key in (name_key, words, bare):
        if key(name) and (places := [at for at, own in enumerate(header) if key(own) == key(name)]):
            return places
    return []


def tokens(stem: str) -> list[str]:
    """Splits a file's name into its runs of letters and of digits."""
    return re.findall(r"[^\W\d_]+|\d+", stem)


def is_sensor(token: str) -> bool:
    """Says whether a part of a file's name names a kind of sensor."""
    return any(map(_SENSORS.fullmatch, (token.casefold(), *words(token))))


def shared_tokens(stems: Sequence[str]) -> list[str]:
    """Returns the parts that all these names of files have, less any that names a sensor."""
    every = [{*map(str.casefold, tokens(stem))} for stem in stems]
    own = (token for token in tokens(stems[0]) if not is_sensor(token))
    return [token for token in own if all(token.casefold() in one for one in every)]


def motion_sensors(stem: str) -> frozenset[str]:
    """Returns which of the three-axis sensors a file is named after. Their columns look alike."""
    return frozenset(t[:2].lower() for t in tokens(stem) if re.fullmatch(_MOTION, t.casefold()))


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


def class_names(columns: Sequence[str]) -> list[str]:
    """Returns the names of one-hot columns without the words that all of them start with."""
    shared = sum(
        1 for _ in itertools.takewhile(lambda c: len({*c}) == 1, zip(*columns, strict=False))
    )

    def ends_a_word(name: str, at: int) -> bool:
        before, after = name[at - 1], name[at : at + 1]
        other_kind = after.isupper() > before.isupper() or after.isdigit() > before.isdigit()
        return bool(after) and (not before.isalnum() or other_kind)

    cuts = (at for at in range(shared, 0, -1) if all(ends_a_word(name, at) for name in columns))
    word = re.match(_PARTLY["label"], columns[0][:shared].casefold())
    cut = next(cuts, word.end() if word and min(map(len, columns)) > word.end() else 0)
    return [name[cut:] for name in columns]
