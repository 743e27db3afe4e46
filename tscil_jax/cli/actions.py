"""What `tscil learn`, `predict`, `evaluate` and `export` do."""

import argparse
import contextlib
import dataclasses
import itertools
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tscil_jax.classifier import DEFAULT_BACKBONE, DEFAULT_METHOD, blueprint, storing
from tscil_jax.classifier.card import Card
from tscil_jax.classifier.folder import ConflictError, ModelFolder
from tscil_jax.classifier.learner import Learner, OnShare
from tscil_jax.cli.reading import check_picture, reading_of
from tscil_jax.errors import InputError
from tscil_jax.progress import Progress
from tscil_jax.recordings.collection import Recordings, concatenate
from tscil_jax.recordings.description import Taught
from tscil_jax.recordings.labels import Labels, is_text, plain
from tscil_jax.recordings.reader import read
from tscil_jax.recordings.sources import SUFFIXES
from tscil_jax.reports.spreadsheet import write_csv
from tscil_jax.text import print_rows, printable
lazy from tscil_jax.experiment.config import parse_value
lazy from tscil_jax.reports import canvas

_log = logging.getLogger(__name__)


def learn(arguments: argparse.Namespace) -> None:
    """Adds files to a model. If another process saves first, they are added to what it saved."""
    folder = ModelFolder(arguments.model)
    folder.check_writable()
    others = [] if folder.path in (f.parent for f in arguments.files) else folder.path.glob("*")
    if not folder.file.exists() and any(
        p.suffix.lower() in {*SUFFIXES} - {".json", ".log", ".zip"} for p in (folder.path, *others)
    ):
        raise InputError(
            f"{folder.path} looks like your recordings. Name the model's own folder first, as in "
            f"tscil learn model {folder.path}."
        )
    while True:
        try:
            _learn_once(folder, arguments)
            return
        except ConflictError:
            _log.info("Another process has changed the model. Learning again, on top of that.")


def _learn_once(folder: ModelFolder, arguments: argparse.Namespace) -> None:
    old = storing.load(folder, backbone=arguments.backbone) if folder.file.exists() else None
    if old:
        _check_settings(old.card, arguments)
    batches = _read(arguments, old.card if old else None)
    if old is None:
        old = Learner.begin(
            batches[0],
            arguments.method or DEFAULT_METHOD,
            arguments.backbone or DEFAULT_BACKBONE,
            _options(arguments.option or ()),
            arguments.pooling or "concat",
            arguments.seed or 0,
        )
    storing.check_storable(old)

    def on_repeat(batch: Recordings, count: int) -> None:
        share = "all" if count == len(batch) else f"{count:,}"
        _log.warning(
            "%s: %s of its series were learned before, and are left out.", batch.source, share
        )

    with _progress("learning") as on_share:
        new = _with_kind_of(old, batches[0]).learn(batches, on_repeat, on_share)
    if new.card.history == old.card.history:
        print(f"Nothing new. {folder.path} is unchanged.")
        return
    storing.save(new, folder)
    count = sum(sum(lesson.counts) for lesson in new.card.history[len(old.card.history) :])
    added = ", ".join(map(str, new.card.classes[len(old.card.classes) :]))
    print(
        f"Learned {count:,} series. New classes: {printable(added) or 'none'}. {folder.path} knows "
        f"{len(new.card.classes)}."
    )


def _check_settings(card: Card, arguments: argparse.Namespace) -> None:
    """Refuses a setting for a new model, unless it is the one that this model has."""
    if card.exported:
        raise InputError(f"{arguments.model} is an export, which only predicts. Use its original.")
    method = blueprint.build(card.method)
    options = blueprint.describe(method.configure(_options(arguments.option or ())))
    if options != blueprint.describe(method):
        raise InputError("The model has other options. Leave --option out, or start a new model.")
    for name, own in (("method", method.name), ("pooling", card.pooling), ("seed", card.seed)):
        if getattr(arguments, name) not in (None, own):
            raise InputError(
                f"The model's {name} is {own}. Leave --{name} out, or start a new one."
            )
    if arguments.window and not card.sensor.window:
        raise InputError("The model takes whole series. Leave --window out, or start a new one.")
    if reading_of(arguments).steps("stride", card.sensor.rate, "The model") not in (
        None,
        card.sensor.stride,
    ):
        raise InputError("The model learns with another stride. Leave --stride out.")


def _options(given: Sequence[str]) -> dict[str, dict[str, Any]]:
    if not given:
        return {}
    options: dict[str, dict[str, Any]] = {}
    for text in given:
        key, _, value = text.partition("=")
        part, _, option = key.partition(".")
        if not (option and value):
            raise InputError(
                f"--option takes PART.OPTION=VALUE, as in values.width=512, not {text!r}."
            )
        options.setdefault(part, {})[option] = parse_value(value)
    return options


def predict(arguments: argparse.Namespace) -> None:
    """Writes a row for each series to standard output."""
    learner = _predictor(arguments)
    card = learner.card
    batch = concatenate(_read(arguments, card, labelled=False))
    with _progress("predicting") as on_share:
        probabilities = learner.probabilities(batch, on_share)
    order = card.classes.argsort()
    labels, probabilities = [*map(plain, card.classes[order])], probabilities[:, order]
    spans: Any = batch.spans or itertools.repeat((), len(batch))
    shown = len(labels) * arguments.probabilities
    header = ["id", *["start", "end"] * bool(batch.spans), "label", "confidence"]
    write_csv(sys.stdout, [header + [f"p({label})" for label in labels[:shown]]])
    write_csv(
        sys.stdout,
        (
            [
                name,
                *span,
                labels[row.argmax()],
                *np.append(row.max(), row[:shown]).round(6).tolist(),
            ]
            for name, span, row in zip(batch.ids, spans, probabilities, strict=True)
        ),
    )


def evaluate(arguments: argparse.Namespace) -> None:
    """Prints each class's accuracy, and draws the confusion matrix if asked."""
    picture = check_picture("--confusion", arguments.confusion)
    learner = _predictor(arguments)
    batches = _read(arguments, learner.card)
    learner = _with_kind_of(learner, batches[0])
    card, known = learner.card, len(learner.card.classes)
    truths = []
    for batch in batches:
        classes, y = card.number(batch)
        card = dataclasses.replace(card, classes=classes)
        truths.append(y)
        if count := learner.count_learned(batch):
            _log.warning("%s: the model has learned %d of these series.", batch.source, count)
    counts, y = np.zeros((len(card.classes),) * 2, int), np.concatenate(truths)
    whole = concatenate(batches)
    with _progress("predicting") as on_share:
        predicted = learner.probabilities(whole, on_share).argmax(axis=1)
    np.add.at(counts, (y, predicted), 1)
    order = card.classes.argsort()
    counts, names = counts[np.ix_(order, order)], card.classes[order]
    if picture:
        files = ", ".join(Path(batch.source).name for batch in batches[:5])
        caption = f"{card.method['name']}, backbone {card.backbone['source']}, seed {card.seed}"
        title = f"Confusion (% of each class) on {files}" + ", ..." * (len(batches) > 5)
        canvas.save(canvas.confusion_matrix(counts, list(names), title, caption), picture)
    _print_accuracy(counts, names, order >= known)
    if whole.groups is not None:
        _print_groups(whole.groups, predicted == y)


def _print_groups(groups: np.ndarray, right: np.ndarray) -> None:
    names, places = np.unique(groups, return_inverse=True)
    sizes = np.bincount(places)
    shares = np.bincount(places, right) / sizes
    rows = zip(names, sizes, map("{:.1%}".format, shares), strict=True)
    print()
    print_rows([("Group", "Series", "Accuracy"), *rows], numbers=(1, 2))
    print(f"\nThe mean over groups is {shares.mean():.1%}, and the lowest {shares.min():.1%}.")


def _print_accuracy(counts: np.ndarray, names: Labels, unknown: np.ndarray) -> None:
    sizes, right = counts.sum(axis=1), counts.diagonal()
    rows = []
    for at in np.flatnonzero(sizes):
        wrong = np.where(np.arange(len(names)) == at, 0, counts[at])
        mistake = f"{names[wrong.argmax()]} ({wrong.max()})" if wrong.any() else ""
        note = mistake + "; not a class of the model" * bool(unknown[at])
        rows.append((names[at], sizes[at], f"{right[at] / sizes[at]:.1%}", note))
    print_rows([("Class", "Series", "Accuracy", "Most often taken for"), *rows], numbers=(1, 2))
    balanced = np.mean(right[sizes > 0] / sizes[sizes > 0])
    print(
        f"\nAccuracy {right.sum() / sizes.sum():.1%} on {sizes.sum():,} series; the mean over "
        f"classes is {balanced:.1%}."
    )


def export(arguments: argparse.Namespace) -> None:
    """Writes the copy."""
    storing.export(_predictor(arguments), ModelFolder(arguments.out))
    print(f"Exported to {arguments.out}")


def _predictor(arguments: argparse.Namespace) -> Learner:
    return storing.load(ModelFolder(arguments.model), None, arguments.backbone, for_learning=False)


def _read(
    arguments: argparse.Namespace, card: Card | None, labelled: bool = True
) -> list[Recordings]:
    taught = card.taught if card else Taught()
    return read(arguments.files, reading_of(arguments), taught, labelled=labelled)


def _with_kind_of(learner: Learner, batch: Recordings) -> Learner:
    """Turns classes that are numbers into text, once a file brings a word."""
    card = learner.card
    if not is_text(batch.y):
        return learner
    return dataclasses.replace(
        learner, card=dataclasses.replace(card, classes=card.classes.astype(str))
    )


@contextlib.contextmanager
def _progress(title: str) -> Iterator[OnShare]:
    with Progress(1, 0, None, title, staged=False) as progress:
        yield lambda share: progress.update("", share, share)
