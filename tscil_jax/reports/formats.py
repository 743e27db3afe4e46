"""Writes tables for a terminal, and as Markdown, LaTeX, CSV and HTML. Text stays text in each."""

import base64
import html
import re
from collections.abc import Sequence
from pathlib import Path

from tscil_jax.reports.tables import PAPER, Table
from tscil_jax.text import print_rows

_LATEX = frozendict(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
    }
)
_SYMBOLS = frozendict({r"A\_T": "$A_T$", r"F\_T": "$F_T$", r"A\_cur": r"$A_\mathrm{cur}$"})
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; margin: 2em auto; max-width: 82em;
       padding: 0 1em; }
h2 { font-size: 1.15em; margin: 2em 0 .5em; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .7em; text-align: left; }
thead { border-top: 2px solid; border-bottom: 1px solid; }
tbody { border-bottom: 2px solid; }
tbody tr:hover { background: #f5f5f5; }
.number { text-align: right; white-space: nowrap; }
.paper { color: #666; font-style: italic; }
p { color: #555; font-size: .87em; margin: .3em 0; }
summary { cursor: pointer; margin: .6em 0; }
img { max-width: min(100%, 40em); margin: .7em .7em 0 0; vertical-align: top; }
"""


def print_tables(tables: Sequence[Table]) -> None:
    """Prints to standard output."""
    for table in tables:
        rows = [table.headers] * (len(table.headers) > 1) + table.rows
        print(f"{table.title}\n")
        paper = [n for n, row in enumerate(rows) if _is_paper(row)]
        print_rows(rows, range(table.words, len(table.headers)), paper)
        print("", *table.notes, *[""] * bool(table.notes), sep="\n")


def as_markdown(tables: Sequence[Table]) -> str:
    """Returns GitHub's flavour."""

    def text(cell: str) -> str:
        # An underscore inside a word means nothing in Markdown, and method names have them.
        return re.sub(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", cell)

    blocks = []
    for table in tables:
        rule = ["---" if n < table.words else "---:" for n in range(len(table.headers))]
        header, *body = ([*map(text, row)] for row in (table.headers, *table.rows))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
        blocks += [f"## {text(table.title)}", lines, *map(text, table.notes)]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Sequence[Table]) -> str:
    """Returns floats for a document that loads `booktabs` and `graphicx`."""

    def text(cell: str) -> str:
        return cell.translate(str.maketrans(_LATEX))

    def header(cell: str) -> str:
        return " ".join(_SYMBOLS.get(word, word) for word in text(cell).split())

    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        columns = "".join("l" if n < table.words else "r" for n in range(len(table.headers)))
        lines += [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{text(' '.join([f'{table.title}.', *table.notes]))}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(header, table.headers)) + r" \\",
            r"\midrule",
            *(" & ".join(map(text, row)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    return "\n".join(lines)


def as_page(tables: Sequence[Table], pictures: dict[str, dict[str, list[Path]]]) -> str:
    """Returns one HTML page that needs no other file.

    Args:
        tables: Its sections.
        pictures: PNG files, by a table's title and then by the heading that they fold away under.
            Those under no heading are always shown.
    """
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>tscil_jax report</title>\n<style>{_STYLE}</style>\n<h1>tscil_jax report</h1>",
    ]
    for table in tables:
        body = "\n".join(_html_row(table, row, "td") for row in table.rows)
        parts += [
            f'<h2>{html.escape(table.title)}</h2>\n<div class="wide"><table>',
            f"<thead>{_html_row(table, table.headers, 'th')}</thead>\n<tbody>{body}</tbody>",
            "</table></div>",
            *(f"<p>{html.escape(note)}</p>" for note in table.notes),
        ]
        for heading, files in pictures.get(table.title, {}).items():
            images = "".join(map(_image, files))
            folded = f"<details><summary>{html.escape(heading)}</summary>{images}</details>"
            parts.append(folded if heading else images)
    return "\n".join([*parts, "</html>\n"])


def _is_paper(row: list[str]) -> bool:
    return row[0].startswith(f"{PAPER},")


def _html_row(table: Table, row: list[str], tag: str) -> str:
    cells = []
    for number, (header, cell) in enumerate(zip(table.headers, row, strict=True)):
        kinds = "number" * (number >= table.words) + " paper" * (header == PAPER or _is_paper(row))
        cells.append(f'<{tag} class="{kinds}">{html.escape(cell)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def _image(file: Path) -> str:
    data = base64.b64encode(file.read_bytes()).decode()
    return f'<img alt="{html.escape(file.stem)}" src="data:image/png;base64,{data}">'
