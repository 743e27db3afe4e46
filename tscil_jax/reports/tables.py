"""What a report's tables say, whatever they are written as."""

import dataclasses
from typing import Any

from tscil_jax.backbones import CNN
from tscil_jax.reports.labels import COLUMNS, listed, printable, spell, spread, summary_cells
from tscil_jax.reports.pooling import Comparison, Entry, Findings
from tscil_jax.reports.published import METRICS

_PAPER = (
    "Columns marked paper are published by Wu et al. (2025), for their backbone, their class "
    "orders and the whole dataset. They were not measured here."
)
_OURS = "Accuracy in percent: the mean over seeds, with its 95% Student-t interval."


@dataclasses.dataclass
class Table:
    """Plain text in rows. Columns that say nothing are dropped.

    Attributes:
        title: What it shows.
        headers: One for each column.
        rows: The cells.
        notes: Lines that go below it.
        words: How many columns at the left hold words, not numbers.
    """

    title: str
    headers: list[str]
    rows: list[list[str]]
    notes: list[str]
    words: int

    def __post_init__(self) -> None:
        kept = [n for n in range(len(self.headers)) if any(row[n] != "-" for row in self.rows)]
        self.title, self.notes = printable(self.title), list(map(printable, self.notes))
        self.headers = [printable(self.headers[n]) for n in kept]
        self.rows = [[printable(row[n]) for n in kept] for row in self.rows]


def make_tables(findings: Findings) -> list[Table]:
    """Returns an overview of several datasets, each dataset's tables, and the runs left out."""
    tables = [_overview(findings.comparisons)] if len(findings.comparisons) > 1 else []
    for comparison in findings.comparisons:
        tables += [_figures(comparison), _choices(comparison)]
    rows = [[line] for line in findings.missing]
    tables.append(Table("Not in this report", ["Run"], rows, [], words=1))
    return [table for table in tables if table.rows]


def make_rows(findings: Findings) -> list[dict[str, Any]]:
    """Returns one flat record for each entry, with numbers as numbers."""
    rows = []
    for comparison in findings.comparisons:
        for entry in comparison.entries:
            row: dict[str, Any] = {
                "data": comparison.title,
                "method": entry.label,
                "backbone": entry.backbone,
                "seeds": entry.seeds,
                "settings": conditions(entry),
                "partial": entry.results["data"].get("partial"),
                "task_aware": entry.results["data"].get("task_aware", False),
            }
            paper = {f"paper_{name}": _published(entry, name) for name in METRICS}
            for name, figure in (entry.summary | paper).items():
                row |= {name: figure["mean"], f"{name}_ci95": figure["ci95"]}
            rows.append(row | {"paper_source": entry.paper and entry.paper.source})
    return rows


def conditions(entry: Entry) -> str:
    """Says how an entry was trained, and on what hardware."""
    config = entry.results["config"]
    facts = [
        config["backbone"] != CNN and f"{config['pooling']} pooling",
        config["epochs"] is not None and f"epochs={config['epochs']}",
        "tuned per seed" if config.get("grid") else "not tuned",
        f"{entry.settings['precision']} on {listed(entry.devices)}",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _published(entry: Entry, name: str) -> dict[str, Any]:
    return entry.paper.figures[name] if entry.paper else {"mean": None, "ci95": None}


def _overview(comparisons: list[Comparison]) -> Table:
    found = {(e.label, e.backbone, c): e for c in comparisons for e in c.entries}
    rows, headers = [], ["Method", "Backbone"]
    names = [c.entries[0].results["data"]["name"] for c in comparisons]
    for number, (name, comparison) in enumerate(zip(names, comparisons, strict=True), 1):
        headers += [name + (f" [{number}]" if comparison.title != name else ""), "paper"]
    for row in dict.fromkeys(key[:2] for key in found):
        rows.append(list(row))
        for entry in (found.get((*row, comparison)) for comparison in comparisons):
            figures = entry and (entry.summary[METRICS[0]], _published(entry, METRICS[0]))
            rows[-1] += map(spread, figures) if figures else "--"
    notes = [f"[{n}] {c.title}" for n, c in enumerate(comparisons, 1) if c.title != names[n - 1]]
    notes.append("Each dataset's own table gives the seeds, the hardware and the paper's source.")
    return Table("Final accuracy", headers, rows, [*notes, *_credit(list(found.values()))], words=2)


def _figures(comparison: Comparison) -> Table:
    headers = ["Method", "Backbone", "Seeds", *(title for title, _ in COLUMNS.values())]
    headers += [*(f"paper {COLUMNS[name][0]}" for name in METRICS), "paper source"]
    rows, alike = [], dict[str, list[str]]()
    for entry in comparison.entries:
        paper = [spread(_published(entry, name)) for name in METRICS]
        source = entry.paper.source if entry.paper else "-"
        rows.append([entry.label, entry.backbone, entry.seeds, *summary_cells(entry.summary)])
        rows[-1] += [*paper, source]
        alike.setdefault(conditions(entry), []).append(entry.settings["method"])
    notes = [f"{comparison.stream}.", *(f"{listed(who)}: {how}." for how, who in alike.items())]
    return Table(comparison.title, headers, rows, [*notes, *_credit(comparison.entries)], words=3)


def _choices(comparison: Comparison) -> Table:
    rows = []
    for entry in comparison.entries:
        for run in entry.runs:
            if tuning := run.get("tuning"):
                best = next(t for t in tuning["trials"] if t["options"] == tuning["chosen"])
                where = tuning["protocol"].replace("_", " ")
                rows.append([entry.label, entry.backbone, str(run["seed"]), spell(best["options"])])
                rows[-1] += [where, f"{best['score']:.1f}"]
    headers = ["Method", "Backbone", "Seed", "Chosen", "Protocol", "Validation score"]
    return Table(f"Settings chosen for {comparison.title}", headers, rows, [], words=5)


def _credit(entries: list[Entry]) -> list[str]:
    return [_OURS, _PAPER] if any(entry.paper for entry in entries) else [_OURS]
