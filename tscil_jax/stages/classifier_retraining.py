"""Stage III: retrains the whole head on features drawn from the prototypes (Eq. 7 and 8)."""

from jaxtyping import Array

from tscil_jax.errors import check_count, check_number
from tscil_jax.model import unit
from tscil_jax.parts import configurable
from tscil_jax.stages.adapter_tuning import cross_entropy
from tscil_jax.stages.contract import Stage, one_shot
from tscil_jax.stages.prototypes import sample_features
from tscil_jax.stages.training import Examples, Feed, Loss, one_cycle_sgd, train
from tscil_jax.state import Context


@configurable
def rescale_head(*, length: float = 0.5) -> Stage:
    """Gives every row of `head` the same length, which changes no cosine.

    SGD turns a row of a cosine head at a rate that falls with its squared length, and stage I
    lengthens rows. Left so, stage III would barely turn them, and some less than others.
    """
    check_number("length", length, positive=True)
    return one_shot(
        "rescale_head",
        lambda context, key: {"head": length * unit(context["head"])},
        reads=("head",),
        writes=("head",),
    )


def _over_seen_classes(context: Context, examples: Examples) -> Array:
    logits = context.model.logits(context["head"], examples.features)
    return cross_entropy(logits, examples.y, context.task.seen)


@configurable
def retrain_classifier(
    *,
    samples_per_class: int = 256,
    epochs: int = 5,
    batch_size: int = 64,
    learning_rate: float = 0.005,
    momentum: float = 0.9,
) -> Stage:
    """Trains every seen class's row of `head` by cross-entropy on the method's logits.

    Each step draws its own batch on the device, so every epoch is fresh and none is stored.

    Args:
        samples_per_class: The paper's S_n, drawn in each epoch.
        epochs: How many times they are drawn.
        batch_size: Draws per step.
        learning_rate: The peak of the one-cycle schedule.
        momentum: SGD's momentum.
    """
    check_count("samples_per_class", samples_per_class, most=65_536)

    def draw(context: Context, index: Array, key: Array) -> Examples:
        y = index // samples_per_class
        return Examples(sample_features(context["prototypes"], y, key), y, index)

    return train(
        "retrain_classifier",
        Loss("cross_entropy", function=_over_seen_classes, reads=("head",)),
        feed=Feed(
            function=draw,
            reads=("prototypes",),
            rows=lambda task: samples_per_class * task.seen.sum(),
        ),
        trains=("head",),
        optimiser=one_cycle_sgd(learning_rate, momentum),
        epochs=epochs,
        batch_size=batch_size,
    )
