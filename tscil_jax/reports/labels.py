"""The words and numbers that every kind of report writes alike."""

from typing import Any

from tscil_jax.text import listed

COLUMNS = frozendict(
    {
        "final_accuracy": ("A_T", ".1f"),
        "forgetting": ("F_T", ".1f"),
        "learning_accuracy": ("A_cur", ".1f"),
        "prototype_distance": ("prototype distance", ".3g"),
    }
)
"""Each headline figure's title and format."""


def spread(figure: dict[str, Any], form: str = ".1f") -> str:
    """Writes a mean with its interval, if it has one."""
    if figure["mean"] is None:
        return "-"
    interval = "" if figure.get("ci95") is None else f" ± {figure['ci95']:{form}}"
    return f"{figure['mean']:{form}}{interval}"


def summary_cells(summary: dict[str, Any]) -> list[str]:
    """Writes out A_T, F_T, A_cur and the prototype distance, each with its interval."""
    return [spread(summary[name], form) for name, (_, form) in COLUMNS.items()]


def method_label(config: dict[str, Any]) -> str:
    """Names a run's method, with what was left out of it."""
    return config["method"] + (f" without {listed(config['without'])}" if config["without"] else "")


def data_label(results: dict[str, Any]) -> str:
    """Names a run's data, with all that sets them apart from the published benchmark."""
    data, given = results["data"], results["config"]["data"]
    fitted = "each task, TASK-AWARE" if given["pca_per_task"] else "the first task"
    remarks = [
        data["partial"] and f"partial: {data['partial']}",
        given["split"] == "subject" and "split by subject",
        given["pad_last"] and "last windows padded",
        given["pca"] and f"PCA to {given['pca']} channels fitted on {fitted}",
    ]
    return data["name"] + (f" ({'; '.join(filter(None, remarks))})" if any(remarks) else "")
