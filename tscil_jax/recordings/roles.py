"""Decides what each column of a table is for. This is the one place that does.

What the user says comes first, then what the model was taught, then how the column behaves, and
last its name. Where all that leaves a choice which changes the result, it records a doubt.
"""

import collections
from collections.abc import Sequence

import numpy as np

from tscil_jax.recordings import names
from tscil_jax.recordings.behaviour import clock_rank, judge_rest, one_hot_columns
from tscil_jax.recordings.description import Description, Doubt, Role, Taught, Verdict, flag
from tscil_jax.recordings.evidence import Evidence
from tscil_jax.recordings.layout import holds_labels, is_like_the_archive, is_wide
from tscil_jax.recordings.names import name_key, usual_role
from tscil_jax.recordings.options import FILE, Reading
from tscil_jax.recordings.table import Table

_KEYS = (Role.ID, Role.GROUP, Role.APART)
_OPTIONS = frozendict(label=Role.LABEL, id=Role.ID, time=Role.CLOCK, group=Role.GROUP)
_NAMED = "its name says so"


def describe(
    tables: Sequence[Table],
    reading: Reading,
    taught: Taught,
    *,
    labelled: bool,
    file_labels: Sequence[str] = (),
) -> tuple[Description, list[Doubt]]:
    """Describes tables that share a header, which tell more together than each would alone.

    Args:
        tables: The tables.
        reading: What the user says, with the columns that the model remembers to ignore or take.
        taught: What the model knows.
        labelled: Whether labels will be used.
        file_labels: Each table's label, if that comes from its name.
    """
    judge = _Judge(tables, reading, taught, labelled)
    judge.follow_options()
    judge.find_label()
    if not (wide := judge.settle_layout()):
        judge.find_keys()
        judge.find_clock()
        judge.find_channels(file_labels)
    columns = tuple(Verdict(name, *judge.roles[at]) for at, name in enumerate(judge.header))
    group = judge.group if judge.group is not None else judge.first(Role.GROUP)
    found = Description("", columns, wide, group, judge.counts, notes=tuple(judge.notes))
    return found, judge.doubts


class _Judge:
    def __init__(
        self, tables: Sequence[Table], reading: Reading, taught: Taught, labelled: bool
    ) -> None:
        self.table, self.header, self.seen = tables[0], tables[0].names, Evidence(tables)
        self.reading, self.taught, self.labelled = reading, taught, labelled
        self.before = taught.roles
        self.group: int | None = None
        self.counts, self.asked_for = False, list[int]()
        self.roles: dict[int, tuple[Role, str]] = {}
        self.doubts: list[Doubt] = []
        self.notes: list[str] = []
        sensor = taught.sensor
        self.windowed = bool(reading.window or (sensor and sensor.window))
        self.wanted = reading.channels or (sensor and sensor.names) or ()

    def free(self, *kinds: str) -> list[int]:
        places = (at for at in range(len(self.header)) if at not in self.roles)
        return [at for at in places if not kinds or self.seen.kind(at) in kinds]

    def having(self, *roles: Role) -> list[int]:
        return [at for at, (role, _) in sorted(self.roles.items()) if role in roles]

    def first(self, role: Role) -> int | None:
        return next(iter(self.having(role)), None)

    def called(self, *usual: str) -> list[int]:
        """Returns the free columns that have a usual name of these roles, best first."""
        ranked = ((usual_role(self.header[at]), at) for at in self.free())
        found = [(usual.index(role), rank, at) for (role, rank), at in ranked if role in usual]
        return [at for *_, at in sorted(found)]

    def earlier(self, *roles: Role) -> list[int]:
        """Returns the free columns that had one of these roles in the model's first file."""
        return [at for at in self.free() if self.before.get(name_key(self.header[at])) in roles]

    def give(self, places: Sequence[int], role: Role, why: str) -> None:
        for at in places:
            self.roles.setdefault(at, (role, why))

    def follow_options(self) -> None:
        reading, remembered = self.reading, self.taught.options
        for given in (True, False):
            for option, role in _OPTIONS.items():
                said = getattr(reading, option)
                name = said if given else "" if said else remembered.get(option, "")
                self._follow(option, name, role, given=given)
            for name in reading.ignore if given else ():
                places = [at for at in names.find(name, self.header) if at not in self.roles]
                self.give(places, Role.LEFT_OUT, "--ignore names it")
                if places and name in remembered.get("ignore", ()):
                    self.notes.append(f"The model remembers {flag('ignore', [name])}")
        # In a recording of several files, a channel's name has its sensor's in front.
        why = "--channels names it" if reading.channels else "the model takes it"
        for name in self.wanted:
            key, short = name_key(name), name_key(name.partition(".")[2])
            own = [at for at in self.free() if name_key(self.header[at]) in (key, short or key)]
            if reading.channels and not own:
                own = names.find(name, self.header)
            self.give(own, Role.CHANNEL, why)
        self.asked_for = self.having(Role.CHANNEL)
        for at in self.free():
            if not self.header[at] and at and self.seen.kind(at) != "empty":
                row = int((self.table.columns[at].coded.codes >= 0).argmax())
                self.doubts.append(
                    Doubt(
                        f"{self.table.place(row)}: column {at + 1} has a value, but the header "
                        "gives it no name. Name it, there or with --columns."
                    )
                )
            if not self.header[at] and (at or self.seen.kind(at) == "empty"):
                self.give([at], Role.LEFT_OUT, "it has no name")

    def _follow(self, option: str, name: str, role: Role, *, given: bool) -> None:
        places = names.find(name, self.header)[:1]
        if option == "label" and "," in name and not places:
            role = Role.ONE_HOT
            places = [at for part in name.split(",") for at in names.find(part, self.header)]
        if option == "group" and places:
            self.group = places[0]
            role = Role.ID if usual_role(self.header[places[0]])[0] in ("id", "part") else role
        if not (places := [at for at in places if at not in self.roles]):
            return
        if role in (Role.LABEL, Role.ONE_HOT) and self.reading.labels_elsewhere:
            self.give(places, Role.LEFT_OUT, "the labels come from elsewhere")
            return
        self.give(places, role, f"--{option} names it")
        if given:
            return
        self.notes.append(f"The model remembers {flag(option, name)}")
        rivals = [at for at in self.called("label") if option == "label" and self._is_label(at)]
        if rivals and self.labelled and self.taught.description is not None:
            other = self.header[rivals[0]]
            self.doubts.append(
                Doubt(
                    f"An earlier file's labels were in {name!r}, but this one also has {other!r}. "
                    f"Give {flag('label', name)} or {flag('label', other)}."
                )
            )

    def find_label(self) -> None:
        usual = [
            at for at in [*self.earlier(Role.LABEL), *self.called("label")] if self._is_label(at)
        ]
        partly = [at for at in self.free("text") if names.hints_at("label", self.header[at])]
        if self.reading.labels_elsewhere:
            self.give(usual[:1], Role.LEFT_OUT, "the labels come from elsewhere")
        elif not self.having(Role.LABEL, Role.ONE_HOT):
            self.give(usual[:1] or (partly if len(partly) == 1 else []), Role.LABEL, _NAMED)
        if not self.having(Role.LABEL, Role.ONE_HOT) and self.table.header != "none":
            found = one_hot_columns(self.seen, self.header, self.free("number"))
            found = found or self.earlier(Role.ONE_HOT)
            role = Role.LEFT_OUT if self.reading.labels_elsewhere else Role.ONE_HOT
            self.give(found, role, "it is 1 for one class, and 0 for the others")

    def _is_label(self, at: int) -> bool:
        """A measurement may be called `activity` or `target`, but it changes from row to row."""
        if self.seen.kind(at) != "number" or usual_role(self.header[at])[1] < 3:
            return True
        trace, ids = self.seen[at], self.called("id")
        by_id = bool(ids) and trace.is_determined_by(self.seen[ids[0]].values)
        wide = isinstance(names.as_steps(self._value_names()), dict) and not self.windowed
        return not self.seen.enough or trace.moving <= 0.25 or by_id or wide

    def _value_names(self) -> list[str]:
        return [n for n in map(self.header.__getitem__, self._values()) if n] or [""]

    def _values(self) -> list[int]:
        return [at for at in self.free("number", "empty") if not usual_role(self.header[at])[0]]

    def settle_layout(self) -> bool:
        reading, values = self.reading, [at for at in self._values() if self.header[at]]
        ids = [*self.having(Role.ID), *self.called("id")]
        if self.table.header == "none":
            wide = reading.layout == "wide" or (
                not reading.layout
                and self.table.name.lower().endswith(".tsv")
                and is_like_the_archive(self.seen, len(self.header), reading.window)
            )
            ends = [
                at
                for at in (0, len(self.header) - 1)
                if wide and holds_labels(self.seen, at, len(self.header))
            ]
            role = Role.LEFT_OUT if reading.labels_elsewhere else Role.LABEL
            self.give(ends[:1], role, "it holds labels, at one end of a row of steps")
        elif self.having(Role.CHANNEL) and reading.layout != "wide":
            wide = False
        else:
            repeats = len(self.table.columns[ids[0]].coded.texts) < self.table.rows if ids else None
            wide = is_wide(
                self.table.name,
                [self.header[at] for at in values],
                reading,
                windowed=self.windowed or reading.id == FILE,
                clock=bool(self.having(Role.CLOCK) or self.called("time", "step")),
                id_repeats=repeats,
            )
        if wide:
            self._refuse_repeated_names(values)
            self.give(values, Role.STEP, "the columns are numbered")
            numbering = [at for at in self.free() if not self.header[at]] + self.called("row")
            self.give((ids or numbering)[:1], Role.ID, _NAMED)
            self.give([] if reading.group else self.called("group")[:1], Role.GROUP, _NAMED)
            # A column of steps stays one whatever it holds, so that its fault is reported.
            for at in self.free("text"):
                if isinstance(names.as_steps([self.header[values[0]], self.header[at]]), dict):
                    self.give([at], Role.STEP, "the columns are numbered")
            self.give(self.free(), Role.LEFT_OUT, "it is no step of a series")
        return wide

    def _refuse_repeated_names(self, places: Sequence[int]) -> None:
        first: dict[str, int] = {}
        for at in places:
            if (other := first.setdefault(name_key(self.header[at]), at)) != at:
                self.doubts.append(
                    Doubt(
                        f"columns {other + 1} and {at + 1} of the header are both called "
                        f"{self.header[at]!r}. Name each with --columns, or leave both out with "
                        f"{flag('ignore', [*self.reading.ignore, self.header[at]])}."
                    )
                )

    def find_keys(self) -> None:
        numbering = [at for at in self.free() if not self.header[at]] + self.called("row")
        self.give(
            [at for at in numbering if self._numbers_rows(at)], Role.LEFT_OUT, "it numbers the rows"
        )
        for at in [*self.called("id", "part", "group"), *self.earlier(*_KEYS)]:
            if at in self.roles or self.seen.kind(at) not in ("number", "text"):
                continue
            was = self.before.get(name_key(self.header[at]))
            role = was if was in _KEYS else Role.ID
            role = Role.GROUP if usual_role(self.header[at])[0] == "group" else role
            taken = self.having(role) or (role == Role.GROUP and self.reading.group)
            if self._is_key(at):
                self.give([at], Role.APART if taken else role, _NAMED)
            elif len(self.seen[at].distinct) == len(self.seen.file) and self.seen[at].whole:
                self.give([at], Role.LEFT_OUT, "it numbers the rows")

    def _numbers_rows(self, at: int) -> bool:
        """An index without a name may also be the clock, and a column called `index` a signal."""
        if self.seen.kind(at) != "number":
            return self.seen.kind(at) != "time"
        trace = self.seen[at]
        return trace.whole and (trace.by_one or not trace.is_steady() or not self.seen.enough)

    def _is_key(self, at: int) -> bool:
        """An id stays for many rows. Else the rows are in order of time, or it counts them."""
        trace = self.seen[at]
        if trace.moving <= (0.5 if trace.whole else 0.25):
            return True
        if not trace.whole or len(trace.distinct) == len(self.seen.file):
            return False
        clocks = [*self.having(Role.CLOCK), *self.called("time", "step")]
        if clocks and (self.seen[clocks[0]].moving <= 0.6 or self.seen[clocks[0]].rising < 0.7):
            return True
        label = self.first(Role.LABEL)
        if label is not None and self.seen[label].moving > 0.1:
            return self.seen[label].is_determined_by(trace.values)
        return self.seen.kind(at) == "text"

    def find_clock(self) -> None:
        free, known = self.free("number", "time"), self.earlier(Role.CLOCK, Role.OTHER_CLOCK)
        found = {at: clock_rank(self.seen, at, self.header[at], known=at in known) for at in free}
        ranks = {at: rank for at, rank in found.items() if rank is not None}
        clocks = [*ranks]
        plain = [at for at in clocks if not ranks[at].named]
        if (
            not self.having(Role.CHANNEL)
            and {*self.free("number")} <= {*clocks}
            and len(plain) == 1
        ):
            clocks.remove(plain[0])
            self.give(plain, Role.CHANNEL, "it is the only column of values")
        if clocks and not self.having(Role.CLOCK):
            best = max(clocks, key=lambda at: (ranks[at], -at))
            self.give([best], Role.CLOCK, ranks[best].why)
            self.counts = ranks[best].counts
        for at in clocks:
            counts = ranks[at].counts
            why = "it only counts" if counts else "another column is the clock"
            self.give([at], Role.LEFT_OUT if counts else Role.OTHER_CLOCK, why)

    def _labels(self, file_labels: Sequence[str]) -> np.ndarray | None:
        """Returns a number for each sampled row's label."""
        if not self.labelled:
            return None
        if file_labels:
            return np.unique(file_labels, return_inverse=True)[1][self.seen.file].astype(float)
        columns = [self.seen[at].values for at in self.having(Role.LABEL, Role.ONE_HOT)]
        return np.arange(1, len(columns) + 1) @ np.array(columns) if columns else None

    def find_channels(self, file_labels: Sequence[str]) -> None:
        seen, labels, clock = self.seen, self._labels(file_labels), self.first(Role.CLOCK)
        timed = clock is not None and seen.kind(clock) == "number"
        breaks = seen[clock].restarts() & seen.follows if timed and clock is not None else None
        if seen.enough and not self.having(Role.ID):
            self._find_unnamed_id(labels, breaks)
        apart = np.zeros_like(seen.same_file)
        for borders in (breaks, *(seen[at].changed for at in self.having(*_KEYS))):
            # Where recordings take turns row by row, there is no telling what happens within one.
            if borders is not None and seen.enough and borders.mean() < 0.2:
                apart |= borders
        repeated = collections.Counter(map(name_key, self.header))
        for at in self.free():
            self.roles[at] = judge_rest(
                seen,
                at,
                self.header[at],
                header=self.table.header,
                labels=labels,
                apart=apart,
                repeated=repeated[name_key(self.header[at])] > 1,
                bursts=clock is not None and seen[clock].moving <= 0.6,
            )
        self._hold_to_the_model()
        self._refuse_repeated_names(self.having(Role.CHANNEL))
        if doubtful := self.having(Role.DOUBTFUL):
            self.doubts.append(Doubt(self._advice(doubtful)))

    def _find_unnamed_id(self, labels: np.ndarray | None, breaks: np.ndarray | None) -> None:
        """An id changes only where the clock starts over, or else at least wherever labels do."""
        seen, turns = self.seen, None if labels is None else np.abs(np.diff(labels)) > 0
        for at in self.free("number", "text"):
            trace = seen[at]
            changes = trace.changed & seen.follows
            if not changes.any() or trace.moving > 0.25 or not trace.whole:
                continue
            if labels is not None and trace.is_determined_by(labels):
                continue
            if breaks is not None:
                is_id = breaks[changes].mean() >= 0.95
            else:
                own = None if turns is None else turns & seen.follows
                runs = np.bincount(np.append(0, (changes | ~seen.follows).cumsum()))
                is_id = own is not None and own.any() and changes[own].all()
                is_id = is_id and np.median(runs) >= 8 and len(trace.distinct) > 2
            if is_id and not names.hints_at("battery", self.header[at]):
                self.give([at], Role.ID, "it changes only where one recording ends")
                return

    def _hold_to_the_model(self) -> None:
        """Once the channels are known, nothing else is in doubt. A new one is refused later."""
        sensor, undecided = self.taught.sensor, self.having(Role.CHANNEL, Role.DOUBTFUL)
        if self.reading.channels or self.asked_for:
            for at in set(undecided) - set(self.asked_for):
                known = name_key(self.header[at]) in self.before or usual_role(self.header[at])[0]
                if self.reading.channels or known or self.roles[at][0] == Role.DOUBTFUL:
                    self.roles[at] = Role.LEFT_OUT, "it is not among the channels asked for"
        elif sensor and len(undecided) == sensor.channels and not self.labelled:
            self.roles |= dict.fromkeys(undecided, (Role.CHANNEL, "the model takes as many"))

    def _advice(self, doubtful: list[int]) -> str:
        header, kept = self.header, self.having(Role.CHANNEL, Role.DOUBTFUL)
        listed = "; ".join(f"{header[at]!r}, as {self.roles[at][1]}" for at in doubtful[:8])
        if self.table.header == "none":
            words = {Role.CLOCK: "time", Role.ID: "id", Role.DOUBTFUL: "?"}
            guess = [words.get(self.roles[at][0], f"ch{at + 1}") for at in range(len(header))]
            texts = self.having(Role.LEFT_OUT)
            guess = ["?" if at in texts else name for at, name in enumerate(guess) if header[at]]
            return (
                f"it has no header, and the numbers do not tell the role of {listed}. Name the "
                f"columns with --columns {','.join(guess)}, where each ? is label, id, subject or "
                "a channel's name."
                + " If each row is a series, give --layout wide."
                * (len(guess) > 4 and not (self.windowed or self.having(Role.CLOCK)))
            )
        left_out = [*self.reading.ignore, *(header[at] for at in doubtful)]
        return (
            f"it is not clear whether to learn from {listed}. Leave out what is no measurement "
            f"with {flag('ignore', left_out)}, or give it its role with --id, --group, "
            "--time or --label. If all of it is measured, list the channels with --channels."
            + f" They would be {', '.join(header[at] for at in kept)}."
            * (len(kept) <= 12)
        )
