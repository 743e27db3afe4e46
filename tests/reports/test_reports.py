import base64
import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats

import tscil_jax
from tests import publishers
from tests.fixtures.seeded import FIXTURES
from tests.samples import light_config
from tscil_jax import InputError
from tscil_jax.cli import main
from tscil_jax.reports import pictures
from tscil_jax.reports.grouping import gather
from tscil_jax.reports.published import published
from tscil_jax.reports.report import as_text


@pytest.fixture
def variant(finished, tmp_path):
    """Saves the small run's results again, with some entries changed."""

    def save(name, changes=None, seeds=(0, 1)):
        results = json.loads((finished / "results.json").read_text())
        for path, value in (changes or {}).items():
            *sections, key = path.split("/")
            place = results
            for section in sections:
                place = place[int(section) if section.isdigit() else section]
            place[key] = value
        for run, seed in zip(results["runs"], seeds, strict=True):
            run["seed"] = seed
        (tmp_path / "runs" / name).mkdir(parents=True)
        (tmp_path / "runs" / name / "results.json").write_text(json.dumps(results))
        return results

    return save


def texts(axes):
    return [text.get_text() for text in axes.texts[1:]]


def test_seeds_are_pooled_and_none_counts_twice(variant, tmp_path):
    first = variant("a")
    second = variant("b", {"runs/0/final_accuracy": 0, "runs/1/final_accuracy": 50}, seeds=(1, 7))
    values = [run["final_accuracy"] for run in (*first["runs"], second["runs"][1])]
    (row,) = tscil_jax.report([tmp_path, tmp_path / "runs" / "a"])
    low, high = scipy.stats.t.interval(0.95, 2, np.mean(values), scipy.stats.sem(values))
    assert row["seeds"] == "0, 1, 7"
    assert row["final_accuracy"] == pytest.approx(np.mean(values))
    assert row["final_accuracy_ci95"] == pytest.approx((high - low) / 2)
    assert gather([tmp_path]).missing[0].startswith("Counted once: seed 1")


@pytest.mark.parametrize(
    ("change", "tables", "mark"),
    [
        ({"data/test_digest": "other"}, 2, "stream 2"),
        ({"config/data/classes_per_task": 3}, 2, "stream 2"),
        ({"config/data/tuning_classes": 2}, 2, "stream 2"),
        ({"config/data/pca": 1, "config/data/pca_per_task": True}, 2, "TASK-AWARE"),
        ({"config/data/split": "subject"}, 2, "split by subject"),
        ({"environment/backbone/digest": "other"}, 1, "(other)"),
        ({"environment/precision": "bfloat16"}, 1, "precision=bfloat16"),
        ({"environment/versions/tscil_jax": "9"}, 1, "release=9"),
        ({"config/pooling": "mean"}, 1, "pooling=mean"),
        ({"config/options/distill/weight": 7}, 1, "distill.weight=7"),
        ({"config/grid": {"distill": {"weight": [1, 2]}}}, 1, "tuned in [1, 2]"),
    ],
)
def test_what_is_not_comparable_is_kept_apart_and_told_apart(
    variant, tmp_path, change, tables, mark
):
    variant("a")
    variant("b", change, seeds=(2, 3))
    rows = tscil_jax.report(tmp_path)
    assert sorted(row["seeds"] for row in rows) == ["0, 1", "2, 3"]
    assert len({row["data"] for row in rows}) == tables
    assert [row["seeds"] for row in rows if mark in str(row)] == ["2, 3"]


@pytest.mark.parametrize(
    ("method", "backbone", "data", "expected"),
    [
        ("simplecil", "a/b", "uwave", ("IV", "MOMENT-base", 83.1, 0.5)),
        ("simplecil", "AutonLab/MOMENT-1-large", "uci_har", ("IV", "MOMENT-base", 85.7, 0.6)),
        ("dt2w", "cnn", "uci_har", ("IV", "CNN", 80.2, 6.0)),
        ("clops", "a/b", "dsa", ("V", "MOMENT-base", 93.1, 13.4)),
        ("ptms_uct", "a/b", "pamap2", ("VI", "MOMENT-base", 88.7, None)),
        (
            "ptms_tscil",
            "AutonLab/MOMENT-1-large@main",
            "uwave",
            ("VII", "MOMENT-large", 90.99, None),
        ),
        ("aser", "cnn", "uwave", None),
        ("ptms_tscil", "a/b", "osuleaf", None),
    ],
)
def test_the_published_row_is_that_of_the_method_and_dataset(method, backbone, data, expected):
    row = published({"method": method, "backbone": backbone, "without": [], "data": {"name": data}})
    assert (row and (row.table, row.backbone, *row.figures["final_accuracy"].values())) == expected


def test_every_format_has_our_figure_and_the_papers_labelled(variant, tmp_path, capsys):
    ours = variant("a", {"config/data/name": "uwave"})["summary"]["final_accuracy"]["mean"]
    main(["report", str(tmp_path / "runs"), f"--out={tmp_path}/out"])
    names = ("tables.md", "tables.tex", "report.html")
    for text in (capsys.readouterr().out, *((tmp_path / "out" / n).read_text() for n in names)):
        assert re.search(rf"ptms.*0, 1.*{ours:.1f}.*\n.*paper, Table IV.*MOMENT-base.*85\.1", text)
    (row,) = csv.DictReader((tmp_path / "out" / "tables.csv").read_text().splitlines())
    assert (float(row["final_accuracy"]), row["paper_final_accuracy"]) == (ours, "85.1")
    figures = tmp_path / "out" / "figures"
    kinds = sorted(file.stem.split("-")[-1] for file in figures.glob("*.pdf"))
    assert kinds == ["accuracy", "confusion", "distance", "matrix"]
    assert not any(b"/Type3" in file.read_bytes() for file in figures.glob("*.pdf"))
    sources = re.findall(r'(?:src|href)="(.*?)"', text)
    embedded = {
        base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in sources
    }
    assert embedded == {file.read_bytes() for file in figures.glob("*.png")}


def test_a_users_text_stays_text(variant, tmp_path, capsys):
    name = "=1+1 <script>|$\\bad{$ [a](b) 100%\n\x1b[2J../.."
    keys = ("data/name", "config/method", "config/backbone")
    variant("a", dict.fromkeys(keys, name) | {"data/class_names": 6 * [name[13:]]})
    main(["report", str(tmp_path / "runs"), f"--out={tmp_path}/out"])
    assert "\x1b" not in capsys.readouterr().out
    assert "<script>" not in (tmp_path / "out" / "report.html").read_text()
    assert r"\<script\>\|\$\\bad{\$ \[a\](b)" in (tmp_path / "out" / "tables.md").read_text()
    latex = r"\textbar{}\$\textbackslash{}bad\{\$ {[}a{]}(b) 100\%"
    assert latex in (tmp_path / "out" / "tables.tex").read_text()
    with (tmp_path / "out" / "tables.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["data"] == row["method"] == row["backbone"] == f"'{name}"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "runs"]


def test_confusion_agrees_with_the_accuracies_and_is_pooled_by_label(finished, variant, tmp_path):
    for run in json.loads((finished / "results.json").read_text())["runs"]:
        counts = np.array(run["confusion"])
        assert counts.sum(axis=1).tolist() == 6 * [12]
        right = counts.diagonal().reshape(3, 2).sum(axis=1)
        assert run["accuracy"][-1] == pytest.approx(100 * right / 24)
    first = {"runs/0/class_order": [4, 1], "runs/0/confusion": [[3, 1], [0, 4]]}
    variant("a", first | {"runs/1/class_order": [1, 5], "runs/1/confusion": [[2, 2], [0, 4]]})
    axes = pictures.confusion(gather([tmp_path]).comparisons[0].entries[0], "data")
    assert axes.images[0].get_array().tolist() == [[75, 0, 25], [25, 75, 0], [0, 0, 100]]


def test_the_grid_has_a_cell_for_each_scale_and_weight(variant, tmp_path):
    for scale, weight, score in ((1, 0.1, 10), (2, 0.1, 20), (2, 1, 30)):
        changes = {"config/options/adapter/scale": scale, "config/options/distill/weight": weight}
        variant(str(score), changes | {f"runs/{n}/final_accuracy": score for n in (0, 1)})
    variant("unrelated", {"config/pooling": "mean"})
    (axes,) = pictures.scale_grids(gather([tmp_path]).comparisons[0])
    assert texts(axes) == ["10.0 ± 0.0", "20.0 ± 0.0", "-", "30.0 ± 0.0"]


def test_a_tuned_row_shows_its_validation_scores_and_leaves_out_what_diverged(variant, tmp_path):
    changes = {"config/grid": {"adapter": {"scale": [1, 2]}, "distill": {"weight": [0.1, 1]}}}
    points = [{"adapter": {"scale": s}, "distill": {"weight": w}} for s in (1, 2) for w in (0.1, 1)]
    for seed, scores in enumerate([(10, 20, 30, 40), (10, 20, 30, None)]):
        trials = [{"options": o, "score": score} for o, score in zip(points, scores, strict=True)]
        changes[f"runs/{seed}/tuning"] = {"trials": trials}
    variant("a", changes)
    axes = pictures.tuning_grid(gather([tmp_path]).comparisons[0].entries[0], "data")
    assert texts(axes) == ["10.0 ± 0.0", "30.0 ± 0.0", "20.0 ± 0.0", "-"]


@pytest.mark.parametrize("sizes", ["9", "2,1"])
def test_a_partial_copy_says_so_everywhere_with_any_tasks(small_run, tmp_path, sizes, capsys):
    (tmp_path / "wisdm.zip").write_bytes(publishers.published("wisdm"))
    data = {"name": "wisdm", "source": f"{tmp_path}/wisdm.zip", "train": "", "test": ""}
    data |= {"tuning_classes": "0", "classes_per_task": sizes}
    config = light_config(small_run, {f"data.{key}": value for key, value in data.items()})
    results = tscil_jax.run(config, tmp_path / "run")
    assert len(results["runs"][0]["accuracy"]) == len(sizes.split(","))
    assert results["data"]["partial"] == "4 of 51 subjects"
    tscil_jax.report(tmp_path / "run", tmp_path / "out")
    findings = gather([tmp_path / "run"])
    curves = pictures.accuracy_curves(
        *findings.comparisons, pictures.choose_colours(findings.comparisons)
    )
    shown = [file.read_text() for file in (tmp_path / "out").glob("*.*")]
    assert ["partial: 4 of 51" in text for text in (*shown, curves.get_title("left"))] == 5 * [True]


def test_released_results_are_reported_without_jax(tmp_path):
    arguments = ["report", str(FIXTURES / "workdir_format_1"), f"--out={tmp_path}"]
    code = f"import sys; sys.modules['jax'] = None; import tscil_jax.cli as c; c.main({arguments})"
    assert "97.2" in subprocess.check_output([sys.executable, "-c", code], text=True)
    assert len(list(tmp_path.glob("figures/*.png"))) == 3


def test_bad_folders_and_files_are_named(variant, tmp_path):
    with pytest.raises(SystemExit, match="There is no run in or below"):
        main(["report", str(tmp_path)])
    variant("good")
    variant("cut")
    (tmp_path / "runs" / "cut" / "results.json").write_text("{")
    assert re.search("Unreadable: .*cut", as_text(gather([tmp_path]), "markdown"))
    variant("edited", {"config": {}})
    with pytest.raises(InputError, match=r"edited/results\.json is not as a run wrote it"):
        gather([tmp_path])
    variant("later", {"format_version": 99})
    with pytest.raises(InputError, match="Upgrade tscil_jax"):
        gather([tmp_path / "runs" / "later"])


def test_losses_and_accuracies_go_to_tensorboard(finished):
    from tensorboardX.proto.event_pb2 import Event

    (file,) = (finished / "tensorboard" / "seed_1").iterdir()
    curves, rest = {}, file.read_bytes()
    while rest:  # Each record has a length, a checksum, an event and a checksum.
        size = int.from_bytes(rest[:8], "little")
        event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
        for value in event.summary.value:
            curves.setdefault(value.tag, {})[event.step] = value.simple_value
    matrix = json.loads((finished / "results.json").read_text())["runs"][1]["accuracy"]
    assert curves["average_accuracy"] == pytest.approx({len(row): np.mean(row) for row in matrix})
    assert max(curves["tune_adapter/task_3"]) == 6
    stages = {"average_accuracy", "tune_adapter", "refine_drift_network", "retrain_classifier"}
    assert {tag.split("/")[0] for tag in curves} == stages
