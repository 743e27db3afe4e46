"""How much work a run is, counted in samples sent through the backbone, and how long that takes."""

from collections.abc import Sequence

from tscil_jax.backbones.backbone import Backbone
from tscil_jax.backbones.network import Network, published_networks
from tscil_jax.backbones.precision import matrix_rates
from tscil_jax.data.stream import Stream
from tscil_jax.experiment.evaluation import rows_to_evaluate
from tscil_jax.stages import Stage
from tscil_jax.state import Task

LONG_SECONDS = 600.0

# What is not a matrix product costs about this share of what float32 products would.
_OVERHEAD = 0.4


def make_task(stream: Stream, number: int) -> Task:
    """Returns one task's training samples, with room for all of the stream's classes."""
    return Task.create(
        *stream.train(number),
        number=number,
        old_classes=stream.classes_before(number),
        classes=len(stream.class_order),
    )


def stream_work(chain: Stage, stream: Stream) -> list[list[int]]:
    """Returns for each task the work of each stage, and last of its evaluation."""
    work = []
    for number in range(len(stream)):
        task = make_task(stream, number)
        stages = [stage.steps(task) * stage.batch_size * stage.passes for stage in chain.stages]
        work.append([*stages, rows_to_evaluate(stream, number, "prototypes" in chain.writes)])
    return work


def seconds_per_sample(network: Network, precision: str, shape: Sequence[int]) -> float:
    """Estimates one pass over a (channels, time) sample on a CPU, from its measured matrix rate."""
    rates = matrix_rates()
    return network.flops(*shape) * (1 / rates[precision] + _OVERHEAD / rates["float32"])


def long_run_notice(backbone: Backbone, shape: Sequence[int], work: float) -> str | None:
    """Says how long `work` will take on this CPU and what is quicker, unless it is soon done."""

    def seconds(network: Network) -> float:
        return work * seconds_per_sample(network, backbone.precision, shape)

    ours = seconds(backbone.network)
    if ours < LONG_SECONDS:
        return None
    lines = [f"This will take about {duration(ours)} on this CPU. It resumes if you stop it."]
    for name, network in published_networks().items():
        if seconds(network) < 0.8 * ours:
            lines.append(
                f"  --config.backbone={name} would take about {duration(seconds(network))}."
            )
    return "\n".join(lines)


def duration(seconds: float) -> str:
    """Writes a time span in the unit that suits it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
