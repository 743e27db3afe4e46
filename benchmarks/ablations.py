"""Scores the ablations of Table VI and Figure 5 on UWave, under both poolings.

    python -m benchmarks.ablations amazon/chronos-bolt-tiny

Each figure is what `tscil run --config=uwave --config.method=NAME` gives, in a third of the time.
Stage I never sees old rows of the head, nor prototypes unless a task has one class. So variants
with the same stage-I losses train the same adapter, and here they train it and embed with it once.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import tscil_jax
from benchmarks.tables import print_table
from tscil_jax.core.state import State
from tscil_jax.datasets.archive import load_archived
from tscil_jax.datasets.stream import Stream
from tscil_jax.experiment.evaluation import Evaluator
from tscil_jax.experiment.workload import make_task
from tscil_jax.methods import ablations
from tscil_jax.reports.labels import summary_cells
from tscil_jax.results.metrics import summarise, summarise_run
from tscil_jax.stages import Driver, Snapshot

GROUPS = (
    (ablations.ptms_s2_only, ablations.ptms_base, ablations.ptms_uct, ablations.ptms_sdc),
    (ablations.ptms_s1_s2, ablations.ptms_s1_only, ablations.ptms_s1_loss_s2),
)
"""Variants that share stage I. The first of each writes all the scratch that the others read."""


def after_stage_one(driver):
    """Returns how many stages are done once the task has been embedded with the new adapter."""
    return [stage.name for stage in driver.stages].index("embed_task") + 1


def run_group(drivers, stream):
    """Returns one seed's entry of `results.json` for each of a group's drivers."""
    leader, seed = drivers[0], stream.seed
    evaluate = Evaluator(leader.model, stream)
    states, scores = [leader.init(seed)] * len(drivers), [[] for _ in drivers]
    for number in range(len(stream)):
        task = make_task(stream, number)
        snapshots = leader.snapshots(Snapshot(states[0]), task, seed)
        shared = next(s.state for s in snapshots if s.stage == after_stage_one(leader))
        for place, driver in enumerate(drivers):
            own = states[place].kept
            head = np.where(task.present[:, None], shared.kept["head"], own.get("head", 0))
            kept = own | {"params": shared.kept["params"], "head": head}
            start = Snapshot(State(kept, shared.scratch), after_stage_one(driver))
            *_, last = driver.snapshots(start, task, seed)
            states[place] = last.state
            scores[place].append(evaluate(last.state, number))
    return [summarise_run(entry) for entry in scores]


def main():
    """Prints the table, and saves every run's figures."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backbone", help="a hub id or a folder")
    parser.add_argument("--out", type=Path, default=Path("runs/ablations.json"))
    arguments = parser.parse_args()

    backbone, dataset = tscil_jax.load_backbone(arguments.backbone), load_archived("uwave")
    runs = {}
    for pooling in ("concat", "mean"):
        for group in GROUPS:
            methods = [factory() for factory in group]
            model = methods[0].driver(backbone, pooling).model
            drivers = [Driver(method.chain, model) for method in methods]
            seeds = [run_group(drivers, Stream(dataset, seed, 2)) for seed in (0, 1, 2)]
            for method, entries in zip(methods, zip(*seeds, strict=True), strict=True):
                runs[f"{method.name}, {pooling}"] = entries
            arguments.out.parent.mkdir(parents=True, exist_ok=True)
            arguments.out.write_text(json.dumps(runs, indent=1))
    rows = [(name, *summary_cells(summarise(entries))) for name, entries in runs.items()]
    print_table(("Variant", "A_T", "F_T", "A_cur", "Prototype distance"), rows)


if __name__ == "__main__":
    main()
