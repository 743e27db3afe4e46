"""The manual's examples, on tiny weights that the loopback hub serves under Bolt-tiny's name."""

import re
import shlex
from pathlib import Path

import pytest

from tscil_jax.cli import main
from tscil_jax.methods import ptms_tscil

ROOT = Path(__file__).parents[1]
PAGES = {p.name: p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def newcomer(server, checkpoint, tmp_path, monkeypatch):
    server.publish("amazon/chronos-bolt-tiny", checkpoint("bolt_micro"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)
    assert "tscil_jax" in namespace


@pytest.mark.parametrize(
    "command",
    sorted(
        {
            arguments
            for page in PAGES
            for block in blocks(page, "sh")
            for arguments in re.findall(r"(?:tscil run|run\.py) (.*)", block.replace("\\\n", ""))
        }
    ),
)
def test_commands_are_understood(command, capsys):
    main(
        [
            "run",
            *shlex.split(command.replace("configs/", f"'{ROOT}'/configs/"), comments=True),
            "--show",
        ]
    )
    assert "tune_adapter(" in capsys.readouterr().out


def test_the_quickstart_runs(capsys):
    main(["run", "--config=quickstart", "--config.seeds=0", "--config.epochs=1"])
    assert "ptms_tscil on osuleaf" in capsys.readouterr().out


def test_the_method_page_gives_every_option_its_default():
    text = PAGES["method.md"].read_text("utf-8")
    for part in ptms_tscil().walk():
        if part.options:
            (row,) = re.findall(rf"^\| `{part.name}` \|(.*)", text, re.MULTILINE)
            assert all(f"`{option}={value}`" in row for option, value in part.options.items())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", PAGES[page].read_text("utf-8"))
    assert [link for link in links if not (PAGES[page].parent / link).exists()] == []
