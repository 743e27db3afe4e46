"""Tells a table with a row per series (wide) from one with a row per time step (long)."""

from collections.abc import Sequence

import numpy as np

from tscil_jax.errors import InputError
from tscil_jax.recordings.collection import Recordings, Sensor
from tscil_jax.recordings.description import Description, Role
from tscil_jax.recordings.evidence import Evidence
from tscil_jax.recordings.labels import typed
from tscil_jax.recordings.names import are_channels, as_steps
from tscil_jax.recordings.options import Reading
from tscil_jax.recordings.table import Table
from tscil_jax.series import check_size

_MANY_STEPS = 32
"""More numbered columns than this are taken for time steps sooner than for channels."""


def is_wide(
    source: str,
    names: Sequence[str],
    reading: Reading,
    *,
    windowed: bool,
    clock: bool,
    id_repeats: bool | None,
) -> bool:
    """Decides for a table with a header.

    Args:
        source: What messages call it.
        names: Those of its columns of numbers that have no other role.
        reading: What the user says.
        windowed: Whether the user or the model wants windows.
        clock: Whether a column is named like a clock.
        id_repeats: Whether an id stands in several rows, or None if there are no ids.
    """
    steps = as_steps(names) if names else "it has no column of values"
    if isinstance(steps, str):
        numbered = 2 * sum(name[-1:].isdigit() for name in names) > len(names) > 2
        if reading.layout == "wide" or (
            numbered and not (reading.layout or id_repeats or windowed or clock)
        ):
            raise InputError(
                f"{source} is not a table with a row per series: {steps}. Leave that out with "
                "--ignore. If each row is a time step, give the file an id column, or cut it into "
                "series with --window."
            )
        return False
    if reading.layout:
        return reading.layout == "wide"
    if len(next(iter(steps.values()))) > _MANY_STEPS and not are_channels(steps):
        if not id_repeats and not (reading.window and id_repeats is None):
            return True
    elif id_repeats or windowed:
        return False
    elif not clock and (id_repeats is not None or not are_channels(steps)):
        return True
    elif id_repeats is None and clock:
        return False
    raise InputError(
        f"{source}: the columns {names[0]!r} to {names[-1]!r} may be time steps or channels. Give "
        "--layout wide if each row is a series. If each is a time step, give --layout long, and "
        "--window unless an id column tells the series apart."
    )


def is_like_the_archive(evidence: Evidence, width: int, window: int | str | None) -> bool:
    """Says whether a table with no header has a label and a series in each row, as UCR's do."""
    if width <= max(12, window if isinstance(window, int) else 0):
        return False
    return holds_labels(evidence, 0, width)


def holds_labels(evidence: Evidence, at: int, width: int) -> bool:
    """Says whether a column of a wide table is unlike the steps: texts, or a few numbers."""
    own, steps = evidence[at], [evidence[other] for other in (1, width // 2, width - 2)]
    if evidence.kind(at) != "number":
        return evidence.kind(at) == "text"
    few = 2 * len(own.distinct) <= np.median([len(step.distinct) for step in steps])
    unlike = few or (own.whole and not all(step.whole for step in steps))
    return bool(unlike) and not (evidence.enough and own.is_steady())


def wide_recordings(table: Table, description: Description, labelled: bool) -> Recordings:
    """Returns the series of a wide table."""
    places = description.places(Role.STEP)
    steps = as_steps([table.names[at] for at in places]) if table.header != "none" else None
    steps = steps if isinstance(steps, dict) else {"": [*range(len(places))]}
    order = np.array([*steps.values()])
    check_size(order.size, table.name)
    values = table.values(np.take(places, order.ravel()).tolist())
    x = np.ascontiguousarray(values.T).reshape(-1, *order.shape)
    if (empty := np.isnan(x).all(axis=(1, 2))).any():
        raise InputError(f"{table.place(int(empty.argmax()))}: it has no value. Remove that row.")
    labels, coded = None, description.labels(table) if labelled else None
    if coded is not None:
        if coded.codes.min() < 0:
            raise InputError(f"{table.place(int(coded.codes.argmin()))}: it has no label. Add one.")
        labels = typed(coded.texts, table.name)[coded.codes]
    rows, naming, group = np.arange(table.rows), description.places(Role.ID), description.group
    return Recordings(
        table.name,
        x,
        Sensor(len(steps), tuple(steps) if len(steps) > 1 else None),
        labels,
        ids=table.columns[naming[0]].cells(rows) if naming else (),
        groups=None if group is None else np.array(table.columns[group].cells(rows)),
    )
