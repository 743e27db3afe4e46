"""Measures what each part of `analytic` contributes, and how it stands up to awkward data.

    python -m benchmarks.analytic_parts amazon/chronos-bolt-tiny

Each dataset is embedded once, or once more for each change of units. The variants then sum and
solve on those features, which gives what a run of the changed method would.
"""

import sys

import numpy as np

import tscil_jax
from benchmarks import streams
from benchmarks.tables import print_table
from tscil_jax.compute.geometry import cosines
from tscil_jax.core.state import State
from tscil_jax.stages.sums import add_samples, empty_sums

FEW = 5


class Study:
    """One stream's features, and heads that are fitted to some of them."""

    def __init__(self, backbone, stream, units=1.0):
        self.method, self.stream = tscil_jax.methods.analytic(), stream
        driver = self.method.driver(backbone)
        self.model, params = driver.model, driver.init(stream.seed).kept["params"]
        (x, self.y), (unseen, self.truth) = stream.train(0, len(stream)), streams.whole_test(stream)
        self.train, self.test = (
            self.model.embed(params, np.float32(units) * a) for a in (x, unseen)
        )
        names = [block.name for block in self.method.features.parts]
        self.widths = dict(zip(names, self.model.block_widths(params, x), strict=True))

    def predict(self, blocks=None, batches=(slice(None),), **options):
        """Predicts the test set from some blocks, having summed these batches of rows in turn."""
        blocks = blocks or list(self.widths)
        columns = np.repeat([name in blocks for name in self.widths], list(self.widths.values()))
        sums = empty_sums([self.widths[name] for name in blocks])
        for rows in batches:
            sums = add_samples(sums, self.train[rows][:, columns], self.y[rows], self.y.max() + 1)
        driver = tscil_jax.stages.Driver(tscil_jax.stages.solve_ridge(**options), self.model)
        head = driver.catch_up(State({"sums": sums})).kept["head"]
        return np.asarray(self.model.logits(head, self.test[:, columns])).argmax(axis=1)

    def accuracy(self, *arguments, **options):
        """Returns A_T of such a prediction."""
        return streams.final_accuracy(self.stream, self.truth, self.predict(*arguments, **options))


def contributions(study):
    """Returns A_T with each block alone and without it, and with the first penalties."""
    names = list(study.widths)
    scores = {"All": study.accuracy(), "Penalties left as they start": study.accuracy(rounds=0)}
    scores |= {f"Without `{n}`": study.accuracy([m for m in names if m != n]) for n in names}
    return scores | {f"`{name}` alone": study.accuracy([name]) for name in names}


def hardships(study, backbone):
    """Returns A_T after a tiny first task, and in other units."""
    first = np.flatnonzero(study.y == 0)[:FEW]
    rest = np.setdiff1d(np.arange(len(study.y)), first)
    scores = {
        "As given": study.accuracy(),
        "From five samples": study.accuracy(None, (first, rest)),
    }
    for units in (1000, 0.001):
        scores[f"Units times {units}"] = Study(backbone, study.stream, units).accuracy()
    return scores


def small_classes(study, classes=6):
    """Cuts each of the first classes to five samples in turn, and returns the mean recalls."""
    recalls, rng = [], np.random.default_rng(study.stream.seed)
    for small in range(min(classes, study.y.max() + 1)):
        chosen = rng.choice(np.flatnonzero(study.y == small), FEW, replace=False)
        rows = np.concatenate([np.flatnonzero(study.y != small), chosen])
        x, y, own = study.train[rows], study.y[rows], study.truth == small
        deviation = x.std(axis=0) + 1e-6
        means = np.stack([x[y == label].mean(axis=0) for label in np.unique(y)])
        nearest = [
            np.asarray(cosines(study.test[own], means)).argmax(axis=1),
            np.stack(
                [np.square((study.test[own] - m) / deviation).sum(axis=1) for m in means]
            ).argmin(axis=0),
        ]
        predicted = study.predict(None, (rows,))
        others = np.mean(predicted[~own] == study.truth[~own])
        recalls.append([*(np.mean(p == small) for p in (predicted[own], *nearest)), others])
    names = (
        "Small class: recall",
        "Nearest mean, by cosine",
        "Nearest mean, standardised",
        "Other classes",
    )
    return dict(zip(names, 100 * np.mean(recalls, axis=0), strict=True))


def main():
    """Prints the tables, with the mean over the seeds."""
    parser, names = streams.parser_for(__doc__, seeds=(0,)), ("parts", "hardships", "small")
    parser.add_argument("--tables", nargs="+", default=names, choices=names)
    arguments = parser.parse_args()
    backbone = tscil_jax.load_backbone(arguments.backbone, arguments.precision)
    measures = (contributions, lambda study: hardships(study, backbone), small_classes)
    tables = {name: {} for name in arguments.tables}
    for data in arguments.data:
        column = "Small sets" if data in streams.SMALL else data
        for stream in streams.load_streams(data, arguments):
            study = Study(backbone, stream)
            for name, measure in zip(names, measures, strict=True):
                if name in tables and (name == "parts" or data not in streams.SMALL):
                    tables[name].setdefault(column, []).append(measure(study))
        print(f"{data} is done.", file=sys.stderr)
    for table in filter(None, tables.values()):
        rows = [
            (name, *(f"{np.mean([run[name] for run in runs]):.1f}" for runs in table.values()))
            for name in next(iter(table.values()))[0]
        ]
        print_table(("", *table), rows)


if __name__ == "__main__":
    main()
