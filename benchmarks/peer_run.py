"""A whole run of PTMs-TSCIL in PyTorch: its three stages, and evaluation after each task.

    python -m benchmarks.peer_run WEIGHTS DATA.npz SEEDS [TUNING]

It does the work of `tscil run`, but saves no checkpoint and draws no picture.
"""

import copy
import json
import sys

import numpy as np
import torch
from torch.nn import functional

from benchmarks.peer import (
    DEVICE,
    Features,
    StageOne,
    Tuning,
    autocast,
    compiled,
    descend,
    one_cycle,
)

EMBEDDED_AT_ONCE = 32 if DEVICE == "cpu" else 256


def minimise(loss, optimiser, rows, epochs, batch_size):
    """Runs epochs of `loss`, a function of a batch's rows. `optimiser` takes the steps in all."""
    sgd, schedule = optimiser(epochs * -(-rows // batch_size))
    for _ in range(epochs):
        for index in torch.randperm(rows, device=DEVICE).split(batch_size):
            descend(loss(index), sgd, schedule)


def gaussian(features):
    """Returns a class's mean, 32 leading axes and remaining deviation."""
    mean = features.mean(dim=0)
    _, values, vectors = torch.linalg.svd((features - mean) / (len(features) - 1) ** 0.5, False)
    rest = values[32:].square().sum() / (len(mean) - 32)
    return mean, (values[:32].square() - rest).clamp(0).sqrt()[:, None] * vectors[:32], rest.sqrt()


class Learner:
    """One seed's model."""

    def __init__(self, folder, tuning):
        self.tuning, self.features = tuning, Features(folder, tuning=tuning).to(DEVICE)
        self.embedder = compiled(self.features, tuning)
        self.head, self.prototypes = None, []

    @torch.no_grad()
    def embed(self, x):
        """Returns the current features."""
        self.features.eval()
        with autocast(self.tuning):
            return torch.cat([self.embedder(part).clone() for part in x.split(EMBEDDED_AT_ONCE)])

    def learn(self, x, y):
        """Learns a task, whose classes are numbered from 0."""
        old = self.embed(x) if self.prototypes else None
        energy = 1 if old is None else old.square().sum(dim=1).mean()
        scale = 1 if old is None else energy.clamp(4, 64) / energy
        stage = self.tune(x, y, old, scale)
        new = self.embed(x)
        if old is not None:
            minimise(
                lambda rows: scale * (stage.drift(old[rows]) - new[rows]).square().sum(1).mean(),
                lambda steps: one_cycle([stage.drift.weight], steps),
                *(len(x), 20, 16),
            )
            self.prototypes = [(stage.drift(m).detach(), *rest) for m, *rest in self.prototypes]
        self.prototypes += [gaussian(new[y == label]) for label in y.unique()]
        rows = [stage.head.weight] if self.head is None else [self.head, stage.head.weight]
        self.retrain(0.5 * functional.normalize(torch.cat(rows).detach()))

    def tune(self, x, y, old, scale):
        """Stage I. The stock peer runs the previous model at every step."""
        width = x.shape[1] * self.features.model.encoder.config.d_model
        stage = StageOne(self.features, width, len(y.unique())).to(DEVICE)
        previous = None if old is None or self.tuning else copy.deepcopy(self.features).eval()
        function = compiled(stage.train(not self.tuning), self.tuning)

        def loss(rows):
            with torch.no_grad():
                before = None if old is None else old[rows] if self.tuning else previous(x[rows])
            with autocast(self.tuning):
                return function(x[rows], y[rows], before, scale)

        minimise(loss, stage.optimiser, len(x), 10, 16)
        return stage

    def retrain(self, head):
        """Stage III."""
        means, axes, rests = map(torch.stack, zip(*self.prototypes, strict=True))
        self.head = head.requires_grad_()

        def loss(rows):
            y = rows // 256
            along = torch.randn(len(y), 1, axes.shape[1], device=DEVICE) @ axes[y]
            drawn = means[y] + along[:, 0] + rests[y, None] * torch.randn_like(means[y])
            return functional.cross_entropy(self.logits(drawn), y)

        minimise(loss, lambda steps: one_cycle([self.head], steps), 256 * len(means), 5, 64)

    def logits(self, features):
        """Returns scaled cosines."""
        return 20 * functional.normalize(features) @ functional.normalize(self.head).T


def run(folder, data, seed, tuning):
    """Returns the last task's mean accuracy and prototype distance."""
    torch.manual_seed(seed)
    order = np.random.default_rng(seed).permutation(np.unique(data["y"]))
    x, x_test = (torch.tensor(data[name], device=DEVICE) for name in ("x", "x_test"))
    y, y_test = (
        torch.tensor((data[name][:, None] == order).argmax(axis=1), device=DEVICE)
        for name in ("y", "y_test")
    )
    learner = Learner(folder, tuning)
    for task in range(len(order) // 2):
        learner.learn(x[y // 2 == task], y[y // 2 == task] % 2)
        accuracy = []
        for earlier in range(task + 1):
            own = y_test // 2 == earlier
            right = learner.logits(learner.embed(x_test[own])).argmax(dim=1) == y_test[own]
            accuracy.append(100 * right.float().mean().item())
        distance = sum(
            (learner.embed(x[y == label]).mean(dim=0) - mean).square().sum().item()
            for label, (mean, *_) in enumerate(learner.prototypes[: 2 * task])
        )
    return np.mean(accuracy), distance


if __name__ == "__main__":
    weights, file, seeds, *given = sys.argv[1:]
    chosen = Tuning(**json.loads(given[0])) if given else None
    scores = [run(weights, np.load(file), int(seed), chosen)[0] for seed in seeds.split(",")]
    print(np.mean(scores))
