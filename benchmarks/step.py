"""Times the stage-I step beside stock PyTorch, tuned PyTorch and the floor.

    python -m benchmarks.step amazon/chronos-bolt-tiny

The step is that of a later task, with all three losses and the update, on a batch of 16. The
contestants take turns, and each figure is a median. It exits with 1 if a target is missed.
"""

import argparse
import dataclasses
import itertools
import statistics
import sys
import time

import jax
import numpy as np
import torch

import tscil_jax
from benchmarks.peer import Features, StageOne
from tscil_jax.backbones.precision import matrix_rates
from tscil_jax.backbones.source import locate
from tscil_jax.experiment.environment import describe_device
from tscil_jax.model import Model
from tscil_jax.stages import Driver, Snapshot

BATCH, SAMPLES, EPOCHS, ADAPTER_WIDTH = 16, 224, 10, 64
TARGETS = {"tuned": 1.0, "stock": 4.0}
"""The least speed-up over each peer. The second holds where bfloat16 is the faster precision."""


def our_turns(backbone, x, y):
    """Yields the seconds per step of each epoch after the first, through the driver as in a run.

    What the stage prepares once per task is charged to the steps of a run's ten epochs.
    """
    method = tscil_jax.methods.ptms_tscil().configure({"tune_adapter": {"epochs": 0}})
    driver = method.driver(backbone)
    first = tscil_jax.Task.create(x[:BATCH], y[:BATCH], number=0, old_classes=0, classes=4)
    state = driver.learn(driver.init(seed=0), first, seed=0)
    endless = method.configure({"tune_adapter": {"epochs": 1000}}).chain
    number = [stage.name for stage in endless.stages].index("tune_adapter")
    task = tscil_jax.Task.create(x, y + 2, number=1, old_classes=2)
    snapshots = Driver(endless, driver.model).snapshots(Snapshot(state), task, seed=0)
    steps = SAMPLES // BATCH
    epochs = (s for s in snapshots if s.stage == number and s.step and s.step % steps == 0)
    prepare = jax.jit(Model.prepare)

    def timed(function):
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    def turn():
        preparing = timed(lambda: jax.block_until_ready(prepare(driver.model, task.x)))
        return (timed(lambda: next(epochs)) + preparing / EPOCHS) / steps

    turn()
    while True:
        yield turn()


@dataclasses.dataclass(frozen=True)
class Tuning:
    """One way to run the tuned peer."""

    bfloat16: bool
    compiled: bool
    attention: str


def peer_turns(folder, x, y, device, tuning=None):
    """Yields the seconds per step of turns of about three seconds. No `tuning` means stock."""
    x, y = torch.tensor(x[:BATCH], device=device), torch.tensor(y[:BATCH], device=device)
    old_model = Features(folder).to(device).eval()
    with torch.no_grad():
        cached = old_model(x)
    loss = StageOne(Features(folder), cached.shape[1], classes=2).to(device)
    sgd, schedule = loss.optimiser(steps=1_000_000)
    loss.train(tuning is None)  # Dropout and gradient checkpointing apply in training mode alone.
    if tuning:
        loss.features.model.encoder.config._attn_implementation = tuning.attention
        if tuning.compiled:
            loss = torch.compile(loss, mode="reduce-overhead" if device == "cuda" else None)

    def step():
        with torch.no_grad():
            old = cached if tuning else old_model(x)
        with torch.autocast(device, torch.bfloat16, enabled=bool(tuning and tuning.bfloat16)):
            value = loss(x, y, old)
        value.backward()
        sgd.step()
        schedule.step()
        sgd.zero_grad()

    step()
    while True:
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < 3:
            step()
            steps += 1
        torch.get_device_module(device).synchronize()
        yield (time.perf_counter() - began) / steps


def bfloat16_is_usable(device):
    """Says whether PyTorch's bfloat16 products keep up. Emulated ones are far slower."""
    seconds = {}
    for dtype in (torch.float32, torch.bfloat16) * 3:
        matrix = torch.ones(512, 512, dtype=dtype, device=device)
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds[dtype] = time.perf_counter() - began
    return seconds[torch.bfloat16] < 2 * seconds[torch.float32]


def best_tuned(folder, x, y, device):
    """Tries every tuning, and returns the turns of the fastest."""
    precisions = (False, True) if bfloat16_is_usable(device) else (False,)
    best = (float("inf"), None)
    for choice in itertools.product(precisions, (False, True), ("sdpa", "eager")):
        turns = peer_turns(folder, x, y, device, Tuning(*choice))
        seconds = min(itertools.islice(turns, 3))
        print(f"  tried {Tuning(*choice)}: {seconds:.3f} s")
        best = min(best, (seconds, turns), key=lambda pair: pair[0])
    return best[1]


def step_flops(backbone, channels, steps):
    """Counts the encoder's and adapters' products. Only what follows an adapter goes backward."""
    network = backbone.network
    shape = network.shape
    tokens = network.patches(steps) + getattr(network.front_end, "register", 0)
    forward = shape.flops(tokens)
    attention = 4 * shape.layers * tokens**2 * shape.heads * shape.head_width
    backward = (forward + attention) * (shape.layers - 1) / shape.layers
    adapters = 3 * 4 * shape.layers * tokens * shape.width * ADAPTER_WIDTH
    return BATCH * channels * (forward + backward + adapters)


def main():
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("backbone", help="a hub id or a folder")
    parser.add_argument("--channels", type=int, default=3)
    parser.add_argument("--steps", type=int, default=315, help="the series' length")
    parser.add_argument("--turns", type=int, default=9)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    x = rng.normal(size=(SAMPLES, arguments.channels, arguments.steps)).cumsum(-1).astype("float32")
    y = np.arange(SAMPLES) % 2
    backbone = tscil_jax.load_backbone(arguments.backbone, "auto")
    folder = locate(arguments.backbone).folder
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    print(f"{arguments.backbone}, {BATCH} x {x.shape[1]} x {x.shape[2]}")
    print(f"{describe_device()}, {backbone.precision}")
    print(f"jax {jax.__version__}, torch {torch.__version__}")
    contestants = {
        "stock": peer_turns(folder, x, y, device),
        "tuned": best_tuned(folder, x, y, device),
        "ours": our_turns(backbone, x, y),
    }
    flops = step_flops(backbone, *x.shape[1:])
    times = {name: [] for name in (*contestants, "floor")}
    for _ in range(arguments.turns):
        for name, turns in contestants.items():
            time.sleep(0.5)  # Lets the last contestant's threads stop spinning.
            times[name].append(next(turns))
        matrix_rates.cache_clear()
        times["floor"].append(flops / matrix_rates()[backbone.precision])
    seconds = {name: statistics.median(values) for name, values in times.items()}
    for name, value in seconds.items():
        print(f"{name:6} {value:7.3f} s   {value / seconds['ours']:5.2f} x ours")
    missed = [
        f"{least:g}x the {peer} peer"
        for peer, least in TARGETS.items()
        if (peer == "tuned" or backbone.precision == "bfloat16")
        and seconds[peer] < least * seconds["ours"]
    ]
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
