"""The PyTorch contestants of `benchmarks.speed`: stock, tuned, and the search for a tuning."""

import dataclasses
import itertools
import time

import torch

from benchmarks.peer import DEVICE, Features, StageOne, Tuning, autocast, compiled, descend


def training(cell, x, tuning):
    """Returns a function that takes one step of a later task."""
    x = torch.tensor(x[:16], device=DEVICE)
    y, features = torch.arange(16, device=DEVICE) % 2, Features(cell.weights, tuning=tuning)
    previous = None if tuning else Features(cell.weights).to(DEVICE).eval()
    with torch.no_grad(), autocast(tuning):
        cached = features.to(DEVICE).eval()(x)
    # Dropout and gradient checkpointing apply in training mode alone.
    stage = StageOne(features, cached.shape[1], classes=2).to(DEVICE).train(not tuning)
    function, optimiser = compiled(stage, tuning), stage.optimiser(steps=1_000_000)
    scale = 1 / cached.square().sum(dim=1).mean().item()

    def step():
        with torch.no_grad():
            old = cached if tuning else previous(x)
        with autocast(tuning):
            loss = function(x, y, old, scale)
        descend(loss, *optimiser)

    return step


def embedding(cell, x, tuning, at_once):
    """Returns a function from the host's series to the host's features."""
    # Lets the compiler pack the weights once.
    torch._inductor.config.freezing = True
    function = compiled(Features(cell.weights, 0, tuning=tuning).to(DEVICE).eval(), tuning)

    @torch.no_grad()
    def embed():
        with autocast(tuning):
            parts = torch.from_numpy(x).to(DEVICE).split(at_once)
            return torch.cat([function(part).clone() for part in parts]).cpu()

    return embed


def job(cell, x, choice):
    """Returns the function to time, given what `choose` returned or None for the stock peer."""
    choice = dict(choice or {})
    at_once, tuning = choice.pop("at_once", len(x)), Tuning(**choice) if choice else None
    function = (
        training(cell, x, tuning) if cell.work == "step" else embedding(cell, x, tuning, at_once)
    )
    for _ in range(2 if tuning else 1):
        function()
    return function


def turn(function, seconds):
    """Returns the seconds per call, over about so many seconds."""
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        function()
        calls += 1
    torch.get_device_module(DEVICE).synchronize()
    return (time.perf_counter() - began) / calls


def choose(cell, x):
    """Returns the fastest tuning, changing one thing at a time and comparing in turn."""
    best = dataclasses.asdict(Tuning(bfloat16=_bfloat16_is_usable()))
    changes = [{"attention": "eager"}, {"compiled": True}]
    if cell.work == "embed" and len(x) > 32:
        changes = [{"at_once": 32}, {"at_once": 16}, *changes]
    held = job(cell, x, best)
    for change in changes:
        rival = job(cell, x, best | change)
        times = [[turn(each, 0.7) for each in (held, rival)] for _ in range(3)]
        if min(theirs for _, theirs in times) < min(ours for ours, _ in times):
            best, held = best | change, rival
    return best


def _bfloat16_is_usable():
    """Says whether PyTorch's bfloat16 products are the faster. Emulated ones are far slower."""
    seconds = {}
    for _, dtype in itertools.product(range(5), (torch.float32, torch.bfloat16)):
        matrix = torch.ones((1024 if DEVICE == "cpu" else 8192,) * 2, dtype=dtype, device=DEVICE)
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds[dtype] = min(time.perf_counter() - began, seconds.get(dtype, 9))
    return seconds[torch.bfloat16] < seconds[torch.float32]


def device_peak():
    """Returns the most bytes held on a GPU, or None on a CPU."""
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None
