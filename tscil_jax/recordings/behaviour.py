"""The rules by which a column's behaviour gives it a role. `roles` applies them in turn."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tscil_jax.recordings.clock import unix_unit
from tscil_jax.recordings.description import HOLDS_TEXT, Role
from tscil_jax.recordings.evidence import Evidence, Trace
from tscil_jax.recordings.names import hints_at, time_unit, usual_role

type Ruling = tuple[Role, str]


class ClockRank(NamedTuple):
    """How good a clock a column is. The greater is the better."""

    named_and_timed: bool
    named: bool
    timed: bool
    fineness: float
    absolute: bool
    has_unit: bool
    counts: bool
    why: str


def clock_rank(seen: Evidence, at: int, name: str, *, known: bool) -> ClockRank | None:
    """Returns None for a column that neither tells the time nor counts the steps.

    Args:
        seen: The sample.
        at: The column's place.
        name: Its name.
        known: Whether it was a clock in the model's first file.
    """
    trace, (usual, _) = seen[at], usual_role(name)
    fineness = round(trace.moving, 1)
    if seen.kind(at) == "time":
        ticks = bool(trace.changed.any())
        return ClockRank(ticks, ticks, ticks, fineness, True, True, False, "it holds times")
    ordered = trace.rising >= 0.75 or (trace.rising <= 0.1 and trace.is_steady(-1))
    absolute = ordered and bool(unix_unit(trace.distinct[0], np.abs(trace.steps).mean()))
    steady = seen.enough and trace.is_steady() and (trace.moving > 0.5 or not trace.by_one)
    stairs = (
        trace.moving <= 0.5 and np.median(np.abs(trace.steps[trace.steps != 0]).tolist() or 0) <= 1
    )
    named = usual == "time" or known
    if usual == "step":
        backwards = trace.rising <= 0.25 and trace.is_steady(-1)
        named = named or steady or backwards or not seen.enough or trace.is_shuffled_grid()
    elif hints_at("time", name):
        named = named or (ordered and trace.changed.sum() >= 2)
    if not (named or (absolute and trace.moving > 0) or (steady and not stairs)):
        return None
    counter = hints_at("count", name) and not hints_at("time", name) and trace.whole
    counts = (trace.by_one or counter) and not absolute and not (named and time_unit(name))
    why = "it counts the steps" if counts else "it rises steadily" if steady else "its name says so"
    timed = not counts
    unit = absolute or bool(time_unit(name))
    return ClockRank(named and timed, named, timed, fineness, absolute, unit, counts, why)


def one_hot_columns(seen: Evidence, header: Sequence[str], places: Sequence[int]) -> list[int]:
    """Returns the columns of 0 and 1 that stand for a class each, if there are such."""
    if len(places) > 1200:
        return []
    binary = [at for at in places if {*seen[at].distinct[:3]} <= {0, 1}]
    named = [at for at in binary if hints_at("label", header[at])]
    # A switch may stand among them.
    others = [[at for at in binary if at != spare] for spare in binary * (2 < len(binary) < 40)]
    for group in (named, binary, *others):
        if len(group) < 2:
            continue
        lit = np.nansum([seen[at].values for at in group], axis=0)
        lasting = seen.enough and max(seen[at].moving for at in group) <= 0.25
        if lit.max() == 1 and (group is named or (lasting and lit.mean() >= 0.5)):
            return group
    return []


def judge_rest(
    seen: Evidence,
    at: int,
    name: str,
    *,
    header: str,
    labels: np.ndarray | None,
    apart: np.ndarray,
    repeated: bool,
    bursts: bool,
) -> Ruling:
    """Rules on a column that is no label, key or clock.

    Args:
        seen: The sample.
        at: The column's place.
        name: Its name.
        header: Where the table's names come from.
        labels: A number for each sampled row's label, if labels are used.
        apart: Where, within a file, one recording ends and another begins.
        repeated: Whether another column has its name.
        bursts: Whether many rows share their time.
    """
    trace, kind = seen[at], seen.kind(at)
    if kind == "empty":
        return Role.LEFT_OUT, "it is empty"
    takes_turns = seen.enough and trace.moving > 0.45 and len(trace.distinct) <= 8
    if takes_turns and kind == "text" and (bursts or trace.moving > 0.6):
        return Role.DOUBTFUL, "a few texts take turns in it, as if several sensors shared the rows"
    if kind == "text":
        measures = sum(bool(re.match(r"[-+\[(]*[.,]?\d", text)) for text in trace.texts)
        if 2 * measures > len(trace.texts) > 2 and trace.moving > 0.5:
            return (
                Role.DOUBTFUL,
                f"its cells, such as {trace.texts[0][:20]!r}, are not plain numbers",
            )
        return Role.LEFT_OUT, HOLDS_TEXT
    if usual_role(name)[0] == "time":
        return Role.LEFT_OUT, "its name says that it is a clock"
    if not seen.enough:
        return Role.CHANNEL, "it holds numbers"
    if takes_turns and bursts and _cycles(trace):
        return (
            Role.DOUBTFUL,
            "a few numbers take turns in it, as if several sensors shared the rows",
        )
    if len(trace.distinct) == 1 and repeated:
        return Role.LEFT_OUT, "it never changes, and shares its name"
    if labels is not None and trace.is_determined_by(labels):
        return Role.DOUBTFUL, "it is the label in another form"
    if header == "none" and trace.whole and 0 < trace.moving <= 0.1:
        return Role.DOUBTFUL, "it seldom changes, as a label does"
    if not (trace.changed & ~apart).any():
        return _judge_still(trace, name, header)
    if ruling := _judge_one_way(trace, name, apart):
        return ruling
    if hints_at("battery", name):
        return Role.DOUBTFUL, "its name is a battery's"
    if hints_at("time", name) and trace.distinct[0] >= 0 and len(name) > 1:
        return Role.DOUBTFUL, "its name is a time's, but it is no clock"
    return Role.CHANNEL, "it varies as a measurement does"


def _cycles(trace: Trace) -> bool:
    period = len(trace.distinct)
    return bool(np.mean(trace.values[period:] == trace.values[:-period]) > 0.9)


def _judge_still(trace: Trace, name: str, header: str) -> Ruling:
    """A column that never changes within a recording is a sensor at rest, or a code."""
    why = "it never changes" + " within a recording" * (len(trace.distinct) > 1)
    if header != "none" and any(hints_at(k, name) for k in ("key", "battery", "time", "count")):
        return Role.LEFT_OUT, why
    at_rest = header == "user" or not trace.whole or (header == "file" and not trace.distinct.any())
    if len(trace.distinct) == 1 and at_rest and not hints_at("label", name):
        return Role.CHANNEL, "it holds numbers, though they never change"
    return Role.DOUBTFUL, why


def _judge_one_way(trace: Trace, name: str, apart: np.ndarray) -> Ruling | None:
    """Such a column tells when a row was recorded. A slow measurement can look like one."""
    moves = trace.jumps[trace.changed & ~apart]
    falls, rises = (moves < 0).all(), (moves > 0).all()
    if trace.is_steady(-1) or trace.is_steady():
        return Role.LEFT_OUT, "it only drains" if trace.rising < 0.5 else "it only counts up"
    if not (falls or rises):
        return None
    several = len(trace.distinct) > 2
    if falls and (hints_at("battery", name) or (several and trace.moving <= 0.5)):
        return Role.LEFT_OUT, "it only drains"
    if rises and trace.whole and several:
        return Role.LEFT_OUT, "it only counts up"
    return Role.DOUBTFUL, f"it only ever {'falls' if falls else 'rises'}"
