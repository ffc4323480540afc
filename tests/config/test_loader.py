from pathlib import Path

import pydantic
import pytest

from zoo.config import list_shipped_configs, load_config
from zoo.errors import ZooError


def write_config(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize("name", list_shipped_configs())
def test_shipped_configs_load_and_are_frozen(name):
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        load_config(name).train.epochs = 1


def test_precedence_is_overrides_then_file_then_parent():
    write_config("recipes/base.yaml", "extends: quickstart\nseed: 1\ntrain: {epochs: 7, batch_size: 8}")
    write_config("recipes/mine.yaml", "extends: base.yaml\nseed: 2\ntrain.epochs: 9\noptim:\n")
    config = load_config(
        "recipes/mine.yaml", ["seed=3", "optim.milestones=[2, 4]", "optim.schedule=step", "model.width=null"]
    )
    assert (config.seed, config.train.epochs, config.train.batch_size, config.data.root) == (3, 9, 8, "shapes")
    assert (config.optim.milestones, config.model.width) == ((2, 4), None)


def test_values_are_typed_by_the_schema_not_by_yaml():
    config = load_config(
        write_config("c.yaml", "optim:\n  lr: 1e-3\n  weight_decay: 4e-5\nseed: 010\ndata:\n  root: no")
    )
    assert (config.optim.lr, config.optim.weight_decay, config.seed, config.data.root) == (1e-3, 4e-5, 10, "no")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings(encoding):
    config = load_config(write_config("c.yaml", "seed: 5\r\ndata:\r\n  root: C:\\new\\blüten\r\n", encoding))
    assert (config.seed, config.data.root) == (5, "C:\\new\\blüten")


def test_paths_expand_the_home_directory(cli, color_dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("photos").symlink_to(color_dataset)
    write_config("c.yaml", "data: {root: ~/photos, image_size: 32}\ntrain: {epochs: 1}")
    cli("train", "--config", "~/c.yaml", "--out", "~/run")
    assert cli("eval", "~/run", "--data", "~/photos", "--json").json["images"] == 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epocs: 3", "c.yaml, line 2: unknown key 'train.epocs'. Did you mean 'train.epochs'?"),
        ("trian:\n  epochs: 3", "Did you mean 'train.epochs'?"),
        ("train:\nlr: 3", "c.yaml, line 2: unknown key 'lr'. Did you mean 'optim.lr'?"),
        ("extend: default", "Did you mean 'extends'?"),
        ("train:\n  epochs: 3\n  epochs: 4", "c.yaml, line 3: 'train.epochs' is set twice"),
        ("train:\n  epochs: 3\ntrain.epochs: 4", "c.yaml, line 3: 'train.epochs' is set twice"),
        ("train:\n  epochs: 3\ntrain:\n  batch_size: 4", "c.yaml, line 3: the section 'train' appears twice"),
        ("train:\n  epochs: 0", "c.yaml, line 2: train.epochs is '0', but should be greater than 0"),
        ("train:\n  epochs:", "train.epochs is empty"),
        ("optim:\n  lr: 0,01", "optim.lr is '0,01'"),
        ("optim:\n  lr: nan", "optim.lr is 'nan'"),
        ("optim:\n  name: adam", "'sgd', 'adamw' or 'muon'"),
        ("optim:\n  milestones: 30", "should be a list"),
        ("optim:\n  milestones: [1, x]", "optim.milestones is"),
        ("optim:\n  schedule: step", "requires optim.milestones"),
        ("train:\n  accumulation: 64", "requires train.batch_size >="),
        ("model: shufflenet_v1", "such as 'model.name'"),
        ("train:\n\tepochs: 3", "c.yaml is not valid YAML in UTF-8: line 2"),
        ("seed:3", "a space after each colon"),
        ("a: &a\n  b: *a", "nested too deeply"),
        ("extends: quikstart", "Did you mean 'quickstart'?"),
        ("extends: c.yaml", "in a cycle"),
        ("model:\n  name: shufflenet2", "Did you mean 'shufflenet_v2'?"),
        ("model:\n  width: 1\n  groups: 2", "c.yaml, line 3: model.groups: shufflenet_v2 has no option"),
        ("optim:\n  milestones: [3]", "requires optim.schedule"),
        ('data:\n  root: "C:\\new"', "Use single quotes"),
        ("device: gpu", "'gpu' is not a device"),
        ("device: cuda:99", "not available"),
        ("seed: 1", "does not set data.root"),
    ],
)
def test_invalid_config_is_rejected_with_its_location(cli, text, message):
    assert message in cli.error("train", "--config", write_config("c.yaml", text))
    assert not Path("runs").exists()


def test_extends_cycle_error_names_its_files(cli):
    write_config("a.yaml", "extends: b.yaml")
    write_config("b.yaml", "extends: a.yaml")
    message = cli.error("train", "--config", "a.yaml")
    assert message.count("a.yaml") == 2
    assert "b.yaml" in message


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["epochs=3"], "Did you mean 'train.epochs'?"), (["seed"], "KEY=VALUE"), (["seed=1", "seed=2"], "set twice")],
)
def test_invalid_string_overrides_are_rejected(cli, overrides, message):
    assert message in cli.error("train", *overrides)


def test_unsupported_encoding_is_rejected(cli):
    assert "UTF-8" in cli.error("train", "--config", write_config("c.yaml", "data:\n  root: blüten", "cp1252"))


def test_mapping_overrides_equal_string_overrides():
    mapping = {"train.epochs": 5, "optim.lr": 1e-3, "augment.flip": False, "data.root": Path("photos")}
    mapping |= {"optim.schedule": "step", "optim.milestones": (2, 4), "train.patience": None}
    strings = ["train.epochs=5", "optim.lr=0.001", "augment.flip=false", "data.root=photos"]
    strings += ["optim.schedule=step", "optim.milestones=[2,4]", "train.patience=null"]
    assert load_config("default", mapping) == load_config("default", strings) != load_config("default")
    assert load_config("default", "train.epochs=5").train.epochs == 5


@pytest.mark.parametrize("root", ["null", "[a]", " a=b "])
def test_mapping_overrides_keep_strings_verbatim(root):
    assert load_config("default", {"data.root": root}).data.root == root


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.epoch": 5}, "Did you mean 'train.epochs'"),
        ({"train.epochs": True}, "valid integer"),
        ({"train.epochs": 2.5}, "valid integer"),
        ({"train": {"epochs": 5}}, "Use dotted keys"),
    ],
)
def test_invalid_mapping_overrides_are_rejected(overrides, message):
    with pytest.raises(ZooError, match=f"overrides: .*{message}"):
        load_config("default", overrides)


@pytest.mark.parametrize(("argument", "key"), [("model=channelnet_v1", "model.name"), ("data=photos", "data.root")])
def test_value_for_a_section_suggests_the_full_override(cli, argument, key):
    assert cli.error("train", argument).endswith(f"such as {key}={argument.partition('=')[2]}.\n")
