"""Composing, checking and configuring stages, none of which computes anything."""

import dataclasses

import pytest

from tests.samples import NO_DRIFT
from tscil_jax import InputError, stages
from tscil_jax.methods import Method, ptms_tscil


def options(method):
    return {part.name: part.options for part in method.walk()}


def test_a_chain_reads_only_what_its_members_do_not_supply():
    chain = stages.chain(stages.embed_task(), stages.chain(stages.add_prototypes()))
    assert [stage.name for stage in chain.stages] == ["embed_task", "add_prototypes"]
    assert (chain.reads, chain.later_reads) == (("params",), ("params", "prototypes"))
    assert (chain.writes, chain.scratch) == (("prototypes",), ("features",))


@pytest.mark.parametrize(
    ("moved", "message"),
    [
        ("add_prototypes", "first task, retrain_classifier reads .*Put add_prototypes before"),
        ("remember_old_features", "later tasks, start_drift_network reads the slot 'old_features'"),
        ("add_head_rows", "tune_adapter reads the slot 'head'.*Put add_head_rows before"),
    ],
)
def test_a_misordered_chain_is_refused(moved, message):
    members = sorted(ptms_tscil().chain.stages, key=lambda stage: stage.name == moved)
    with pytest.raises(InputError, match=message):
        Method("misordered", stages.chain(*members))


def test_a_method_must_write_a_head():
    with pytest.raises(InputError, match="'head'"):
        Method("headless", stages.embed_task())


def test_scratch_cannot_also_be_kept():
    keeper = stages.one_shot("keeper", lambda context, key: {}, writes=("features",))
    with pytest.raises(InputError, match="both kept and scratch"):
        Method("leaky", stages.chain(ptms_tscil().chain, keeper))


def test_names_are_unique():
    with pytest.raises(InputError, match="Two stages are named 'embed_task'"):
        stages.chain(ptms_tscil().chain, stages.embed_task())


def test_configure_changes_only_what_it_names():
    method = ptms_tscil()
    changes = {"distill": {"weight": 1}, "tune_adapter": {"epochs": 3}, "adapter": {"scale": 1.5}}
    expected = {name: given | changes.get(name, {}) for name, given in options(method).items()}
    changed = method.configure(changes)
    assert options(changed) == expected
    assert [stage.epochs for stage in changed.chain.stages if stage.passes == 2] == [3]
    assert options(method) == options(ptms_tscil())


def test_without_drops_stages_and_losses_and_what_they_read():
    method = ptms_tscil().without(*NO_DRIFT)
    assert options(method).keys() == options(ptms_tscil()).keys() - set(NO_DRIFT)
    assert "drift" not in method.chain.scratch
    with pytest.raises(InputError, match=r"reads the slot 'drift'.*Add a stage"):
        ptms_tscil().without("start_drift_network")


def test_a_renamed_stage_keeps_its_name_and_its_options():
    again = stages.retrain_classifier().named("retrain_again")
    chain = stages.chain(ptms_tscil().chain, again).configure({"retrain_again": {"epochs": 1}})
    assert [(s.name, s.epochs) for s in chain.stages[-2:]] == [
        ("retrain_classifier", 5),
        ("retrain_again", 1),
    ]


def test_a_stage_edited_by_hand_is_not_rebuilt_from_its_factory():
    assert dataclasses.replace(stages.retrain_classifier(), epochs=1).options == {}


def test_a_method_prints_its_stages_losses_and_options():
    assert "  tune_adapter(cosine_margin(scale=20.0, margin=0.1" in str(ptms_tscil())
