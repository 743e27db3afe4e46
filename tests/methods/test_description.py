"""What is recorded of a method outlasts our later releases, but no edit of a user's."""

import pytest

from tscil_jax import InputError, configurable, methods, stages
from tscil_jax.core import digests
from tscil_jax.methods import description, fingerprint


@pytest.mark.parametrize("name", methods.METHODS)
def test_every_method_is_built_again_from_its_blueprint(name):
    method = methods.METHODS[name]()
    described = description.describe(method)
    assert not description.own_parts(described)
    assert str(description.build(described)) == str(method)
    assert description.describe(description.build(described)) == described


@configurable
def my_tuning(*losses, rate=0.1):
    return stages.tune_adapter(*losses, learning_rate=rate)


def mine(rate=0.1):
    method = methods.ptms_tscil()
    losses = next(part for part in method.walk() if part.name == "tune_adapter").parts
    return method.replace("tune_adapter", my_tuning(*losses, rate=rate))


def test_a_model_survives_options_that_came_after_it():
    stored = description.describe(mine())
    del stored["features"]["arguments"]["scale"]
    own = next(stage for stage in stored["stages"] if "own" in stage)
    assert "distill(weight=0.1)" in own["own"]
    own["own"] = own["own"].replace("distill(weight=0.1)", "distill()")
    assert description.check_same(stored, mine()) == stored
    for other in (
        mine(rate=0.2),
        mine().configure({"adapter": {"scale": 2.0}}),
        mine().configure({"distill": {"weight": 2.0}}),
        mine().without("distill"),
    ):
        with pytest.raises(InputError, match="differs in its"):
            description.check_same(stored, other)


def test_a_users_stage_survives_a_release_that_renames_our_private_functions(monkeypatch):
    def code(rate=0.1):
        optimiser = stages.one_cycle_sgd(rate, 0.9)
        stage = stages.train(
            "mine",
            stages.cosine_margin(),
            feed=stages.through_backbone,
            trains=("head",),
            optimiser=optimiser,
        )
        return fingerprint.code_of(methods.ptms_tscil().insert_after("tune_adapter", stage))

    stored = code()
    monkeypatch.setattr(stages.through_backbone.function, "__qualname__", "_renamed")
    assert digests.compare(stored, code()).changed == ["mine"]
    monkeypatch.setattr(fingerprint, "__version__", "9.0.0")
    assert digests.compare(stored, code()) == ([], [])
    assert digests.compare(stored, code(rate=0.2)).changed == ["mine"]
