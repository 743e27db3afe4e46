"""Times us beside stock PyTorch, tuned PyTorch and the floor, with each one's peak memory.

    python -m benchmarks.speed [--only step small]

It times the stage-I step, embedding, and a whole run from the start of its process. Contestants
take turns, and each figure is a median. MOMENT's shapes have seeded weights. On a GPU it adds the
larger shapes. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.contestant import Cell
from benchmarks.processes import measure
from tscil_jax.datasets.archive import load_archived
from tscil_jax.storage import cache_folder

BOLT = "Bolt-tiny"
TASKS = {"UWave": (224, 3, 315), "UCI-HAR": (2450, 9, 128), "DSA": (720, 15, 125)}
HEADERS = (
    *("Cell", "Stock", "Tuned", "Ours", "Floor", "x stock", "x tuned", "Of the floor's rate"),
    *("Peak MB, stock", "Tuned", "Ours", "Tuning"),
)
# Both frameworks share one GPU. The tuned peer's allocator keeps the memory that it frees.
SHARING = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
TUNED = SHARING | {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def cells(gpu):
    """Yields what is timed."""
    larger = ["MOMENT-base", "MOMENT-large"] * gpu
    steps = [("MOMENT-small", "UWave"), ("MOMENT-small", "UCI-HAR"), ("MOMENT-base", "UWave")]
    steps += [(BOLT, "UWave"), (BOLT, "DSA"), *((b, d) for b in larger for d in TASKS)]
    yield from (Cell("step", b, d, TASKS[d]) for b, d in dict.fromkeys(steps))
    for backbone in ("MOMENT-small", BOLT, *larger):
        yield from (Cell("embed", backbone, f"batch of {n}", (n, 3, 315)) for n in (1, 256))
    yield from (Cell("run", backbone, "UWave", TASKS["UWave"]) for backbone in (BOLT, *larger))


def targets(cell, gpu):
    """Returns the least speed-ups over stock and tuned, and the floor's share that does instead."""
    if not gpu:
        return (6, 2, 0.8) if cell[:3] == ("step", "MOMENT-small", "UWave") else (0, 1.3, 0.8)
    if (cell.backbone, cell.data) == ("MOMENT-base", "UWave"):
        return 10, 2 if cell.work == "step" else 3, np.inf
    return 0, 0, np.inf


def python(code):
    """Returns what some code prints. This process imports neither framework, and so stays small."""
    return measure(sys.executable, "-c", code, env=SHARING).output.strip()


def weights(backbone):
    """Returns a checkpoint's folder, with its conversion done."""
    source = "amazon/chronos-bolt-tiny"
    if backbone != BOLT:
        source = cache_folder() / "seeded" / (size := backbone.removeprefix("MOMENT-"))
        if not (source / "config.json").exists():
            measure(sys.executable, "-m", "benchmarks.stand_in", size, source, "--seeded")
    return python(
        f"import tscil_jax.backbones.convert as c; print(c.convert({str(source)!r}).source.folder)"
    )


@contextlib.contextmanager
def contestant(cell, choice):
    """Yields a function that has a contestant take a turn."""
    command = [sys.executable, "-m", "benchmarks.contestant", json.dumps(cell), json.dumps(choice)]
    env, pipe = SHARING if choice in ("ours", None) else TUNED, subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=env) as child,
    ):

        def turn():
            time.sleep(0.3)  # Lets the last contestant's threads stop spinning.
            print(file=child.stdin, flush=True)
            if not (answer := child.stdout.readline()):
                log.seek(0)
                sys.exit(log.read())
            return json.loads(answer)

        yield turn


def best_tuning(cell):
    """Returns the tuned peer's fastest settings for a step or an embedding."""
    with contestant(cell, "search") as search:
        return search()


def in_turns(cell, tuning, turns):
    """Returns each contestant's answers."""
    with contextlib.ExitStack() as stack:
        choices = {"stock": None, "tuned": tuning, "ours": "ours"}
        players = {name: stack.enter_context(contestant(cell, c)) for name, c in choices.items()}
        rounds = [{name: turn() for name, turn in players.items()} for _ in range(turns)]
    return {name: [answers[name] for answers in rounds] for name in players}


def whole_runs(cell, tuning, turns, seeds):
    """Returns the same for whole runs, and the tuning. Nobody has compiled code to start from."""
    dataset = load_archived("uwave")
    with tempfile.TemporaryDirectory() as folder:
        data, tuning = Path(folder, "data.npz"), tuning | {"compiled": False}
        np.savez(
            data,
            **dict(
                zip(("x", "y", "x_test", "y_test"), (*dataset.train, *dataset.test), strict=True)
            ),
        )

        def peer(choice, limit=None):
            command = ["-m", "benchmarks.peer_run", cell.weights, data, seeds]
            env = (TUNED if choice else SHARING) | {
                "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=folder)
            }
            given = [json.dumps(choice)] * bool(choice)
            return measure(sys.executable, *command, *given, limit=limit, env=env)

        def ours():
            flags = [f"--config.backbone={cell.weights}", f"--config.seeds={seeds}", "--fresh"]
            command = ["run.py", "--config=uwave", f"--workdir={folder}/run", *flags]
            return measure(sys.executable, *command, env=SHARING)

        runs = {"stock": [peer(None)], "tuned": [peer(tuning)], "ours": [ours()]}
        eager = runs["tuned"][0].seconds
        if (rival := peer(tuning | {"compiled": True}, limit=eager)).seconds < eager:
            tuning, runs["tuned"] = tuning | {"compiled": True}, [rival]
        for _ in range(turns - 1):
            runs["tuned"].append(peer(tuning))
            runs["ours"].append(ours())
        summary = json.loads(Path(folder, "run", "results.json").read_text())["summary"]
    scores = [float(runs[name][0].output.split()[-1]) for name in ("stock", "tuned")]
    scores.append(summary["final_accuracy"]["mean"])
    print("Final accuracy of stock, tuned and ours:", *np.round(scores, 1), file=sys.stderr)
    return {name: [run._asdict() for run in own] for name, own in runs.items()}, tuning


def judge(cell, answers, tuning, gpu):
    """Prints a cell's row, and returns the targets that it misses."""
    stock, tuned, ours = (statistics.median(a["seconds"] for a in own) for own in answers.values())
    floor = statistics.median(answer.get("floor", 0) for answer in answers["ours"])
    peaks = [max(answer["peak"] for answer in own) / 1e6 for own in answers.values()]
    name = ", ".join(cell[:3])
    row = [name, *(f"{seconds:.3g}" if seconds else "" for seconds in (stock, tuned, ours, floor))]
    row += [f"{stock / ours:.1f}", f"{tuned / ours:.2f}", f"{floor / ours:.0%}" * bool(floor)]
    words = [key if value is True else f"{key} {value}" for key, value in tuning.items() if value]
    print("|", " | ".join([*row, *(f"{p:.0f}" for p in peaks), ", ".join(words)]), "|", flush=True)
    over_stock, over_tuned, share = targets(cell, gpu)
    missed = {
        f"{over_stock}x stock": stock < over_stock * ours,
        f"{over_tuned}x tuned": tuned < over_tuned * ours and floor < share * ours,
        "memory": peaks[2] > peaks[1],
    }
    return [f"{name}: {what}" for what, is_missed in missed.items() if is_missed]


def main():
    """Prints the table, a row at a time."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", default=[], help="words that a cell's name must have")
    parser.add_argument("--turns", type=int, default=5, help="whole runs take half as many")
    parser.add_argument("--tunings", type=Path, help="a file that keeps the searches' outcomes")
    arguments = parser.parse_args()
    device = python("import tscil_jax.experiment.environment as e; print(e.describe_device())")
    gpu, missed, kept = "GPU" in device, [], arguments.tunings
    tunings = json.loads(kept.read_text()) if kept and kept.exists() else {}
    print(
        f"{device}. Times are seconds.\n\n|",
        " | ".join(HEADERS),
        "|\n" + "|---" * len(HEADERS) + "|",
    )
    for cell in cells(gpu):
        if not all(word.lower() in " ".join(cell[:3]).lower() for word in arguments.only):
            continue
        cell = cell._replace(weights=weights(cell.backbone))
        searched = cell._replace(work="step") if cell.work == "run" else cell
        if (key := " ".join(searched[:3])) not in tunings:
            tunings[key] = best_tuning(searched)
            if kept:
                kept.write_text(json.dumps(tunings))
        tuning = tunings[key]
        if cell.work == "run":
            answers, tuning = whole_runs(
                cell, tuning, -(-arguments.turns // 2), "0,1,2" if gpu else "0"
            )
        else:
            answers = in_turns(cell, tuning, arguments.turns)
        missed += judge(cell, answers, tuning, gpu)
    if missed:
        sys.exit("\n  ".join(["Missed:", *missed]))


if __name__ == "__main__":
    main()
