import pytest

from tscil_jax import InputError, load_config
from tscil_jax.experiment.config import default_workdir
from tscil_jax.experiment.settings import Settings


def settings(overrides=None, name="uwave"):
    return Settings.from_config(load_config(name, overrides))


def test_uwave_has_the_papers_settings():
    config = settings().describe()
    assert (config["backbone"], config["seeds"]) == ("AutonLab/MOMENT-1-base", (0, 1, 2))
    expected = {"learning_rate": 0.005, "batch_size": 16}
    assert config["options"]["tune_adapter"].items() >= expected.items()


@pytest.mark.parametrize(
    ("name", "aside", "pca"),
    [("uci_har", 0, 0), ("pamap2", 6, 12), ("dsa", 6, 15), ("wisdm", 6, 0)],
)
def test_each_benchmark_brings_the_papers_protocol_however_it_is_named(name, aside, pca):
    data = settings(name=name).data
    assert (data.name, data.tuning_classes, data.pca) == (name, aside, pca)
    assert settings({"data.name": name.upper().replace("_", "-")}).data == data
    assert settings({"data.pca": "0"}, name).data.pca == 0


@pytest.mark.parametrize(
    ("text", "seeds"), [("3", (3,)), ("(3,)", (3,)), ("1,2", (1, 2)), ("[1, 2]", (1, 2))]
)
def test_seeds_can_be_typed_in_any_usual_way(text, seeds):
    assert settings({"seeds": text}).seeds == seeds


def test_every_option_of_every_part_can_be_overridden():
    for part, options in settings().describe()["options"].items():
        for option, value in options.items():
            new = (
                not value
                if isinstance(value, bool)
                else value + (1 if isinstance(value, int) else 0.01)
            )
            changed = settings({f"options.{part}.{option}": str(new).lower()})
            assert changed.describe()["options"][part][option] == new


def test_epochs_are_those_of_the_stage_that_trains_the_backbone():
    options = settings({"epochs": "2"}).describe()["options"]
    epochs = {part: given["epochs"] for part, given in options.items() if "epochs" in given}
    assert epochs == {"tune_adapter": 2, "refine_drift_network": 20, "retrain_classifier": 5}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("epocs", "3", "no key 'epocs'. Did you mean 'epochs'"),
        ("data.trian", "a", "Did you mean 'data.train'"),
        ("data", "a", "no key 'data'"),
        ("epochs", "ten", "epochs must be a whole number"),
        ("epochs", "1.5", "epochs must be a whole number"),
        ("seeds", "()", "one or more different"),
        ("seeds", "1,1", "one or more different"),
        ("seeds", "-1", "seeds must be a whole number"),
        ("pooling", "max", "Choose from: concat, mean"),
        ("precision", "float16", "precision cannot be 'float16'"),
        ("method", "ptms", "method cannot be 'ptms'"),
        ("data.name", "uwav", "Did you mean 'uwave'"),
        ("data.name", "zzz", "UCR or UEA"),
        ("data.split", "subject", "needs subjects"),
        ("data.source", "nowhere", "no such folder"),
        ("data.pad_last", "true", "for wisdm"),
        ("data.pca_per_task", "true", "needs data.pca"),
        ("data.classes_per_task", "4,0", "from 1"),
        ("grid.distill", "1,2", "grid.PART.OPTION"),
        ("grid.distill.wieght", "1,2", "Did you mean 'weight'"),
        ("grid.distill.weight", "1,-1", "weight must be a finite number"),
        ("grid.distill.weight", "()", "1 to 1,000 points"),
        ("tune", "yes", "true or false"),
        ("sweep.metod", "a,b", "Did you mean 'method'"),
        ("sweep.method", "lwf,ssiat", "is a sweep"),
        ("data.train", "a.npz", "--config=custom"),
        ("data.classes_per_task", "0", "from 1"),
        ("without", "distil", "Did you mean 'distill'"),
        ("without", "adapter", "Only stages and losses"),
        ("options.distill", "1", "options.PART.OPTION"),
        ("options.distill.wieght", "1", "Did you mean 'weight'"),
        ("options.distill.weight", "-1", "^distill: weight must be a finite number"),
        ("options.distill.weight", "nan", "distill.weight must be a number"),
        ("options.tune_adapter.batch_size", "0", "^tune_adapter: batch_size must"),
        ("options.tune_adapter.momentum", "1", "below 1"),
        ("options.move_prototypes.covariances", "yes", "true or false"),
    ],
)
def test_a_bad_key_or_value_is_named(key, value, message):
    with pytest.raises(InputError, match=message):
        settings({key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def get_config(): return {'sedes': (1,)}", "no key 'sedes'"),
        ("def get_config():\n    return 1 / 0", "line 2: ZeroDivisionError"),
        ("def get_config(:", "SyntaxError"),
        ("config = {}", "must define get_config"),
        ("def get_config(): return {}", "--config.data.train="),
    ],
)
def test_a_bad_config_file_is_explained(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InputError, match=message):
        settings(name=tmp_path / "mine.py")


def test_an_unknown_config_suggests_a_shipped_one():
    with pytest.raises(InputError, match="Did you mean 'quickstart'"):
        load_config("quikstart")


def test_default_workdirs_follow_the_overrides_that_matter():
    assert default_workdir("configs/uwave.py", {"checkpoint_seconds": "1"}).parts == (
        "runs",
        "uwave",
    )
    one = default_workdir("uwave", {"backbone": "a/../b c", "seeds": "1"})
    assert one == default_workdir("uwave", {"seeds": "1", "backbone": "a/../b c"})
    assert one != default_workdir("uwave", {"seeds": "1", "backbone": "z/b c"})
    assert one.parent.name == "runs"
