"""Sets the analytic methods, which learn task by task, against MiniRocket on all classes at once.

    python -m benchmarks.minirocket amazon/chronos-bolt-tiny

All get the same series and all cores. A time is that of learning and then predicting the test set,
after compilation. MiniRocket takes no NaN, so it gets zeros past the end of a shorter series. The
benchmark fails if `analytic_fast` is slower than MiniRocket on UWave, or scores under 97 there.
"""

import sys
import time

import numba
import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

import tscil_jax
from benchmarks import streams
from benchmarks.tables import print_table
from tscil_jax.compute.trees import count_bytes

OURS = ("analytic", "analytic_fast")


def ours(driver, stream, warm_up):
    """Returns one seed's figures. Warming up takes two samples, in the tasks' own shapes."""
    tasks, (x, y) = streams.tasks_of(stream), streams.whole_test(stream)
    if warm_up:
        few = [task.replace(weight=task.weight * (task.weight.cumsum() <= 2)) for task in tasks]
        driver.model.embed(streams.learn(driver, few, stream.seed).kept["params"], x[:2])
    began = time.perf_counter()
    kept = streams.learn(driver, tasks, stream.seed).kept
    features = driver.model.embed(kept["params"], x)
    probabilities = streams.probabilities(driver.model, kept["head"], features, stream)
    return {
        "seconds": time.perf_counter() - began,
        "final_accuracy": streams.final_accuracy(stream, y, probabilities.argmax(axis=1)),
        "calibration": streams.calibration_error(y, probabilities),
        "bytes": count_bytes(kept),
    }


def theirs(stream, warm_up):
    """Returns one seed's figures for aeon's classifier with its defaults."""
    (x, y), test = stream.train(0, len(stream)), streams.whole_test(stream)
    x, unseen = np.nan_to_num(x), np.nan_to_num(test.x)
    steps = max(x.shape[2], unseen.shape[2])
    x, unseen = (np.pad(a, [(0, 0), (0, 0), (0, steps - a.shape[2])]) for a in (x, unseen))
    classifier = MiniRocketClassifier(n_jobs=numba.get_num_threads(), random_state=stream.seed)
    if warm_up:
        classifier.fit(x[:8], np.arange(8) % 2).predict(unseen[:8])
    began = time.perf_counter()
    predicted = classifier.fit(x, y).predict(unseen)
    return {
        "seconds": time.perf_counter() - began,
        "final_accuracy": streams.final_accuracy(stream, test.y, predicted),
    }


def main():
    """Prints a table for each dataset."""
    parser = streams.parser_for(__doc__)
    parser.add_argument("--methods", nargs="+", default=[*OURS, "minirocket"])
    arguments = parser.parse_args()
    backbone = tscil_jax.load_backbone(arguments.backbone, arguments.precision)
    drivers = {name: tscil_jax.methods.METHODS[name]().driver(backbone) for name in OURS}
    means = {}
    for data in arguments.data:
        runs, rows = {name: [] for name in arguments.methods}, []
        for place, stream in enumerate(streams.load_streams(data, arguments)):
            for name, entries in runs.items():
                first = place == 0
                entries.append(
                    ours(drivers[name], stream, first) if name in OURS else theirs(stream, first)
                )
        for name, entries in runs.items():
            mean = means[data, name] = {k: np.mean([e[k] for e in entries]) for k in entries[0]}
            ours_only = (
                (f"{mean['calibration']:.3f}", f"{mean['bytes'] / 1e6:.0f}")
                if name in OURS
                else ("", "")
            )
            accuracy = " ".join(f"{entry['final_accuracy']:.2f}" for entry in entries)
            rows.append(
                (
                    name,
                    f"{mean['final_accuracy']:.2f}",
                    accuracy,
                    f"{mean['seconds']:.1f}",
                    *ours_only,
                )
            )
        print_table((data, "A_T", "By seed", "Seconds", "Calibration error", "MB kept"), rows)
    if {*streams.SMALL} <= {*arguments.data}:
        rows = [
            (name, f"{np.mean([means[d, name]['final_accuracy'] for d in streams.SMALL]):.2f}")
            for name in arguments.methods
        ]
        print_table(("The small sets", "Mean A_T"), rows)
    fast, peer = means.get(("uwave", "analytic_fast")), means.get(("uwave", "minirocket"))
    sys.exit(
        bool(fast and peer)
        and int(fast["seconds"] > peer["seconds"] or fast["final_accuracy"] < 97)
    )


if __name__ == "__main__":
    main()
