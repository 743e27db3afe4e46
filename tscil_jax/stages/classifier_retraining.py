"""Stage III: retrains the whole head on features drawn from the prototypes (Eq. 7 and 8)."""

from jaxtyping import Array

from tscil_jax.errors import check_count
from tscil_jax.parts import configurable
from tscil_jax.stages.adapter_tuning import cross_entropy
from tscil_jax.stages.contract import Stage
from tscil_jax.stages.prototypes import sample_features
from tscil_jax.stages.training import Examples, Feed, Loss, one_cycle_sgd, train
from tscil_jax.state import Context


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
