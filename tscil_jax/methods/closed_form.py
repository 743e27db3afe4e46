"""Methods that take no gradient step, and end where one fit on all their tasks would."""

from tscil_jax import features, logits, stages
from tscil_jax.methods.method import Method


def analytic() -> Method:
    """Ridge regression from running sums, on 8,192 fixed features of seven kinds."""
    blocks = features.side_by_side(
        features.convolutions().named("changes"),
        features.convolutions(level_share=0.5).named("values"),
        features.convolutions(width=1408, view="normalised").named("shapes"),
        features.convolutions(width=896, view="normalised", pool="energy").named("energies"),
        features.expand(features.levels(), width=1152),
        features.expand(features.outline(), width=512, inputs=16, low=0.5, high=2.0),
        features.expand(
            features.read_out(features.frozen()), width=1152, inputs=32, low=0.3, high=1.5
        ),
    )
    chain = stages.chain(stages.embed_task(), stages.add_to_sums(), stages.solve_ridge())
    return Method("analytic", chain, blocks, logits.linear())


def analytic_fast() -> Method:
    """`analytic` with a quarter of the features, and none from a backbone."""
    widths = {"values": 768, "shapes": 512, "expand_levels": 512, "expand_outline": 256}
    return (
        analytic()
        .without("changes", "energies", "expand_read_out")
        .configure({block: {"width": width} for block, width in widths.items()})
        .named("analytic_fast")
    )
