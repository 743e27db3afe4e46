"""Methods that take no gradient step, and end where one fit on all their tasks would."""

from tscil_jax import features, logits, stages
from tscil_jax.methods.method import Method


def analytic() -> Method:
    """Ridge regression from running sums, on 8,192 fixed features of eight kinds."""
    tokens = features.read_out(features.frozen())
    blocks = features.side_by_side(
        features.convolutions().named("changes"),
        features.convolutions(level_share=0.5).named("values"),
        features.convolutions(width=1280, view="normalised", low=0.03).named("shapes"),
        features.convolutions(width=512, view="normalised", low=1e-4, high=0.03).named("details"),
        features.convolutions(width=768, view="normalised", pool="energy").named("energies"),
        features.expand(features.levels()),
        features.expand(features.outline(), width=512, inputs=16, low=0.5, high=2.0),
        features.expand(tokens, inputs=32, low=0.3, high=1.5),
    )
    chain = stages.chain(stages.embed_task(), stages.add_to_sums(), stages.solve_ridge())
    return Method("analytic", chain, blocks, logits.linear())


def analytic_fast() -> Method:
    """`analytic` with a quarter of the features, and none from a backbone."""
    widths = {"values": 768, "shapes": 512, "expand_levels": 512, "expand_outline": 256}
    return (
        analytic()
        .without("changes", "details", "energies", "expand_read_out")
        .configure({block: {"width": width} for block, width in widths.items()})
        .named("analytic_fast")
    )
