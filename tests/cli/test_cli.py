import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from tests.samples import flags
from tscil_jax.cli import main, one_message
from tscil_jax.experiment.config import default_workdir
from tscil_jax.progress import Progress
from tscil_jax.reports.single import draw_accuracy, print_results

ROOT = Path(__file__).parents[2]


def test_run_py_learns_reports_and_then_only_reports(small_run, checkpoint, tmp_path):
    overrides = small_run | {"backbone": checkpoint("moment_micro"), "seeds": "5"}
    command = [
        sys.executable,
        ROOT / "run.py",
        f"--config={ROOT}/configs/custom.py",
        *flags(overrides),
    ]
    first, second = (
        subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    (file,) = tmp_path.glob("runs/custom-*/results.json")
    assert f"{json.loads(file.read_text())['runs'][0]['final_accuracy']:.1f}" in first.stdout
    assert second.stdout == first.stdout
    assert "Device: " in first.stderr
    assert "\x1b" not in first.stderr + first.stdout
    assert "task 3/3" in first.stderr
    assert "task 3/3" not in second.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epochs=3"], "Unknown argument '--epochs=3'"),
        (["--config.epochs"], "needs a value"),
        (["--config.seeds[2]=5"], "has no item 2"),
        (["--noconfig.tune=1"], "takes no value"),
        (["--flagfile=gone"], "cannot be read"),
        (["--verbosity=loud"], "verbosity"),
        (["--config.epochs", "many"], "not 'many'"),
        (["--config.backbone=someone/gone"], r"Bolt: tscil run --config=custom .*bolt-tiny$"),
        ([f"--workdir={__file__}"], "is a file"),
        ([f"--workdir={__file__}/below"], "Check the free space and permissions"),
    ],
)
def test_bad_input_ends_with_one_message(small_run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(["run", "--config=custom", *flags(small_run), *arguments])
    assert not list(tmp_path.iterdir())


def test_it_takes_what_users_of_absl_type(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "def get_config(name): return {'method': name, 'tune': True, 'data': {'name': 'uwave'}}"
    )
    Path("flags").write_text("# A comment.\n--config=mine.py:lwf\n--noconfig.tune\n--show\n")
    shown = []
    for more in ([], ["--config.tune", "--config.options.fine_tune.adaptive"]):
        main(["run", "--flagfile", "flags", *more])
        shown.append(capsys.readouterr().out)
    assert all(text.startswith("lwf:") for text in shown)
    assert [("tuned over" in text, "adaptive=True" in text) for text in shown] == [
        (False, False),
        (True, True),
    ]
    assert default_workdir("mine.py:lwf", {}) != default_workdir("mine.py:dt2w", {})


def test_jax_takes_its_flags_and_the_log_follows_absls(small_run, finished, tmp_path, capsys):
    workdir = shutil.copytree(finished, tmp_path / "run")
    command = ["run", "--config=custom", f"--workdir={workdir}", *flags(small_run)]

    def logged(*more):
        main([*command, *more])
        return "has finished before" in capsys.readouterr().err

    assert not logged("--verbosity=-1")
    assert not logged(f"--log_dir={tmp_path}")
    assert re.search(r"I\d{4} .*has finished before", (tmp_path / "tscil.INFO").read_text())
    before = jax.config.jax_traceback_filtering
    assert logged("--jax_traceback_filtering=quiet_remove_frames")
    assert jax.config.jax_traceback_filtering == "quiet_remove_frames"
    jax.config.update("jax_traceback_filtering", before)


@pytest.mark.parametrize("module", ["absl", "numpy", "jaxlib", "flax"])
def test_ctrl_c_while_starting_gives_no_traceback(module):
    code = f"""
import signal, sys
from tscil_jax.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, given: event == "import" and given[0].startswith("{module}.")
    and signal.raise_signal(signal.SIGINT))
main(["run", "--config=quickstart", "--show"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 130
    assert done.stderr.strip().startswith("Interrupted.")


def test_a_closed_standard_output_gives_a_message(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    with pytest.raises(SystemExit, match="Standard output is closed"):
        main(["info", "model"])


def test_compiling_does_not_count_towards_the_time_left(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("tscil_jax.progress.time.monotonic", lambda: clock[0])
    with Progress(100, 0, None, "learning", staged=False) as progress:
        for clock[0], done in ((20, 1), (24, 21)):
            progress.update("", done / 100, done)
    assert capsys.readouterr().err == "learning 21%, 16 s left\n"


def test_running_out_of_memory_ends_with_one_message():
    with pytest.raises(SystemExit, match="out of memory"), one_message():
        jax.numpy.zeros(2**50, "uint8").block_until_ready()


def test_so_does_running_out_in_code_that_ran_before():
    with pytest.raises(SystemExit, match="out of memory"), one_message():
        raise ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.")
    with pytest.raises(ValueError, match="shapes"), one_message():
        raise ValueError("The shapes differ.")


def test_help_does_not_wait_for_jax():
    code = "import sys, tscil_jax.cli as c; sys.modules['jax'] = None; c.main(['run', '--help'])"
    assert "--config.KEY=VALUE" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress_shows_the_stage_and_the_time_left(monkeypatch, capsys, terminal):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.setenv(name, terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Progress(total=1000, done=400, guess=1.0) as progress:
        progress.update("tune_adapter", 0.25, 400, loss=0.5)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("tune_adapter", "25%", "40%", "10 min left"))
    assert ("\x1b" in shown) == (terminal == "1")


def test_a_users_names_stay_text(finished, tmp_path, capsys):
    results = json.loads((finished / "results.json").read_text())
    results["data"]["name"] = name = r"[/bold] :smile: $\nonsense{$.npz"
    print_results(results)
    draw_accuracy(results, tmp_path / "curve.png")
    assert name in capsys.readouterr().out
    assert (tmp_path / "curve.png").stat().st_size > 10_000
