"""`check_stage` finds each kind of fault. That our stages pass is in test_baselines.py."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.samples import waves
from tscil_jax import (
    IncrementalClassifier,
    InputError,
    StageError,
    check_stage,
    configurable,
    features,
    logits,
    methods,
    stages,
)
from tscil_jax.methods import Method

HOST = Method("host", stages.add_head_rows())
HEAD = {"reads": ("head",), "writes": ("head",)}


def stepping(step, init=lambda context, key: {"head": context["head"]}, **fields):
    return stages.Stage("mine", init=init, step=step, **(HEAD | fields))


def halve(context, carry, batch, key):
    return carry | {"head": carry["head"] / 2}, 0.0


def overwrite_the_task(context, key):
    context.task.x[0] = 0
    return {}


def overwrite_a_slot(context, key):
    count = np.zeros(1) if context.task.first else context["count"]
    count += 1
    return {"count": count}


def overwrite_the_backbone(context, key):
    norm = context.model.backbone.variables["params"]["encoder"]["final_norm"]
    norm["scale"] = 2 * norm["scale"]
    return {}


FAULTS = {
    "not deterministic.*head": stages.one_shot(
        "mine", lambda context, key: {"head": context["head"] + np.random.rand()}, **HEAD
    ),
    "changed its input task/x": stages.one_shot("mine", overwrite_the_task, host=True),
    "changed its input count": stages.one_shot(
        "mine", overwrite_a_slot, later_reads=("count",), writes=("count",), host=True
    ),
    "changed its input backbone/.*final_norm": stages.one_shot(
        "mine", overwrite_the_backbone, host=True
    ),
    "trains params/down, but never moved it": stepping(
        halve,
        lambda context, key: dict(context.slots),
        reads=("head", "params"),
        writes=("head", "params"),
    ),
    r"shape of rows from \(24,\) to \(26,\)": stages.one_shot(
        "mine",
        lambda context, key: {"rows": np.zeros(context.task.size)},
        scratch=("rows",),
        host=True,
    ),
    "step of mine was compiled 4 times where 2": stepping(
        lambda context, carry, batch, key: (carry + batch.weight.sum(), 0.0),
        lambda context, key: 0.0,
        finish=lambda context, carry: {},
        reads=(),
        writes=(),
    ),
    "another on_device after a checkpoint": stages.chain(
        stages.one_shot("weak", lambda context, key: {"one": 1.0}, scratch=("one",)),
        stages.one_shot(
            "mine",
            lambda context, key: {"on_device": context["one"] * jnp.bfloat16(1) / 3},
            reads=("one",),
            writes=("on_device",),
        ),
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found_and_named(message):
    with pytest.raises(StageError, match=message):
        check_stage(FAULTS[message], HOST)


def test_what_is_listed_as_frozen_may_stay_and_must_not_move():
    idle = FAULTS["trains params/down, but never moved it"]
    check_stage(idle, HOST, frozen=("params",))
    with pytest.raises(StageError, match="moved head, which is listed as frozen"):
        check_stage(idle, HOST, frozen=("params", "head"))


def test_a_published_method_supplies_the_slots():
    seen = []

    def look(context, key):
        seen.append(jax.tree.map(np.shape, context["memory"]))
        return {}

    check_stage(stages.one_shot("look", look, reads=("memory",)))
    assert seen[0] == {"x": (6, 2, 40), "y": (6,)}


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(InputError, match="No published method supplies"):
        check_stage(stages.one_shot("mine", lambda context, key: {}, reads=("unheard_of",)))
    with pytest.raises(InputError, match="put a loss inside a training stage"):
        check_stage(stages.distill())


@pytest.mark.parametrize("hint", ["Missing", "Missing.inner[int]", "'Text' | None", "int.nothing"])
def test_annotations_need_not_be_evaluable(hint):
    code = f"""
@configurable
def scaled(gain: {hint} = 1.0) -> {hint}:
    def scale(context: {hint}, key: {hint}):
        return {{"head": gain * context["head"]}}

    return stages.one_shot("scaled", scale, reads=("head",), writes=("head",))
"""
    exec(code, namespace := {"configurable": configurable, "stages": stages})
    assert repr(namespace["scaled"]().configure({"scaled": {"gain": 2}})) == "scaled(gain=2)"


def test_a_method_runs_whose_every_function_has_such_an_annotation():
    def init(backbone: Missing, key: Missing):  # noqa: F821
        return {"gain": jnp.ones(())}

    def apply(backbone: Missing, params, x, pooling):  # noqa: F821
        return params["gain"] * x[:, 0, :4]

    def score(head: Missing, rows):  # noqa: F821
        return rows @ head.T

    def loss(context: Missing, examples):  # noqa: F821
        return examples.features.sum(axis=1)

    def finish(context: Missing, key):  # noqa: F821
        return {"head": context["head"] + 1}

    tune = stages.train(
        "tune",
        stages.Loss("loss", function=loss),
        feed=stages.through_backbone,
        trains=("params",),
        optimiser=stages.one_cycle_sgd(0.1, 0.9),
    )
    last = stages.one_shot("last", finish, reads=("head",), writes=("head",))
    mine = methods.Method(
        "mine",
        stages.chain(stages.add_head_rows(), tune, last),
        features.Features("first", init=init, apply=apply, uses_backbone=False),
        logits.Logits("product", apply=score),
    )
    x, y = waves(2, classes=2)
    assert IncrementalClassifier(mine).fit(x, y).predict_proba(x).shape == (4, 2)
