"""What the accuracy benchmarks share: their datasets, their options and their scores."""

import argparse

import jax
import numpy as np

import tscil_jax
from tscil_jax.datasets.dataset import Split
from tscil_jax.experiment.data_settings import DataSettings
from tscil_jax.experiment.workload import make_task

WEARABLES = ("uwave", "uci_har", "dsa", "wisdm")
SMALL = ("acsf1", "basicmotions", "japanesevowels", "osuleaf", "pickupgesturewiimotez")
"""Small sets of the UCR and UEA archives. aeon ships all but ACSF1 and OSULeaf."""


def parser_for(doc, data=(*WEARABLES, *SMALL), seeds=(0, 1, 2)):
    """Returns a parser with the options that choose a backbone and streams."""
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("backbone", help="a hub id or a folder")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--data", nargs="+", default=data)
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    parser.add_argument("--split", default="paper", choices=("paper", "subject"))
    parser.add_argument(
        "--validation", action="store_true", help="score a tenth of the training data, not the test"
    )
    return parser


def load_streams(name, arguments):
    """Returns each seed's stream, as a run of that dataset has it."""
    given = tscil_jax.default_config().data.to_dict() | {"name": name, "split": arguments.split}
    settings = DataSettings.from_config(given)
    dataset = settings.load().for_validation() if arguments.validation else settings.load()
    return [settings.stream(dataset, seed, joint=False) for seed in arguments.seeds]


def whole_test(stream):
    """Returns the test samples of all tasks."""
    return Split(*map(np.concatenate, zip(*map(stream.test, range(len(stream))), strict=True)))


def tasks_of(stream):
    """Returns the training samples, task by task."""
    return [make_task(stream, number) for number in range(len(stream))]


def learn(driver, tasks, seed):
    """Returns the state after all tasks, having solved for the head only at the end."""
    state = driver.init(seed)
    for task in tasks:
        state = driver.learn(state, task, seed, defer=True)
    return driver.catch_up(state)


def probabilities(model, head, features, stream):
    """Returns a row for each sample, over the stream's classes."""
    return np.asarray(jax.nn.softmax(model.logits(head, features)[:, : len(stream.class_order)]))


def final_accuracy(stream, y, predicted):
    """Returns A_T: the mean of the tasks' accuracies, in percent."""
    borders = [stream.classes_before(number + 1) for number in range(len(stream))]
    task = np.searchsorted(borders, y, side="right")
    return 100 * np.mean(np.bincount(task, predicted == y) / np.bincount(task))


def calibration_error(y, probabilities, bins=15):
    """Returns the expected gap between confidence and accuracy, over bins of equal width."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    place = np.minimum(confidence * bins, bins - 1).astype(int)
    return np.abs(np.bincount(place, confidence - right)).sum() / len(y)
