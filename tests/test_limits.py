"""Input at and beyond the limits of zoo/limits.py."""

import json
import re
from collections import Counter
from pathlib import Path

import onnx
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.datasets import write_classes, write_image
from tests.test_stored_formats import FIXTURES
from zoo import limits
from zoo.config import load_config
from zoo.data.dataset import Dataset
from zoo.training.schedule import Schedule

WEIGHTS, IMAGE = FIXTURES / "model.safetensors", FIXTURES / "images/red/0.png"
INVALID_SIZES = [
    ({"image_size": 100_000, "resize": 100_000}, "image_size: Input should be less than or equal to 2048"),
    ({"image_size": 32, "resize": 16}, "resize must be 1 to 4 times image_size=32, got 16"),
    ({"image_size": 32, "resize": 100_000}, "got 100000"),
]


def read_weight_metadata():
    with safe_open(WEIGHTS, "pt") as file:
        return json.loads(file.metadata()["zoo"])


def predict_error(cli, metadata_json):
    save_file(load_file(WEIGHTS), "weights", {"zoo": metadata_json})
    return cli.error("predict", "weights", IMAGE)


def test_documentation_states_every_limit():
    page = (Path(__file__).parents[1] / "docs/using.md").read_text(encoding="utf-8")
    numbers = set(re.findall(r"\d[\d,]*\d|\d", page.partition("## Limits")[2]))
    assert {f"{value:,}" for name, value in vars(limits).items() if name.isupper()} <= numbers


@pytest.mark.parametrize(("sizes", "message"), INVALID_SIZES)
def test_invalid_sizes_in_metadata_are_rejected(cli, sizes, message):
    metadata = read_weight_metadata()
    metadata["preprocess"] |= sizes
    assert message in predict_error(cli, json.dumps(metadata))
    (entry,) = (model := onnx.load(FIXTURES / "model.onnx")).metadata_props
    entry.value = json.dumps(json.loads(entry.value) | sizes)
    onnx.save(model, "model.onnx")
    assert message in cli.error("predict", "model.onnx", IMAGE)


def test_oversized_head_and_deeply_nested_metadata_are_rejected(cli):
    metadata = read_weight_metadata() | {"model": "channelnet_v3", "options": {"image_size": 100_000}}
    assert "image_size must be from 1 to 2048" in predict_error(cli, json.dumps(metadata))
    assert "metadata is not valid" in predict_error(cli, "[" * 1_000_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: " + "[" * 600 + "]" * 600, "32 levels of nesting"),
        ("".join(" " * depth + "a:\n" for depth in range(600)), "32 levels of nesting"),
        ("a: &a [" + "1," * 500 + "]\n" + "".join(f"k{index}: *a\n" for index in range(20_000)), "aliases expanded"),
        ("a: &a " + "x" * 10_000 + "\nseed: [" + "*a," * 1000 + "]", "aliases expanded"),
        ("seed: &a [*a]", "inside its own anchor"),
        ("train: {epochs: 1000000000}", "train.epochs is '1000000000', but should be less than or equal to 100000"),
    ],
    ids=["flow", "block", "list_aliases", "scalar_aliases", "recursive_alias", "epochs"],
)
def test_config_beyond_a_limit_is_rejected(cli, text, message):
    Path("config.yaml").write_text(text)
    assert message in cli.error("train", "--config", "config.yaml", "--data", "missing")


def test_aliases_and_extends_work_within_the_limits(cli):
    Path("0.yaml").write_text("data: {image_size: &size 64}\ntrain: {image_size: *size}")
    for index in range(1, 40):
        Path(f"{index}.yaml").write_text(f"extends: {index - 1}.yaml")
    assert load_config("32.yaml").train.image_size == 64
    assert "32 levels of 'extends'" in cli.error("train", "--config", "39.yaml", "--data", "missing")


def test_image_sizes_are_counted_without_visiting_every_step():
    config = load_config("default", ["train.smallest_size=32"])
    schedule = Schedule(config.train, config.optim, 224, 7)
    for step_count in (0, 1, 100, schedule.total_steps):
        expected = Counter(map(schedule.get_image_size, range(step_count)))
        assert schedule.count_steps_by_image_size(step_count) == expected
    assert sum(schedule.count_steps_by_image_size(10**12).values()) == 10**12


@pytest.mark.parametrize("size", [(500, 1), (1, 500)])
def test_report_shows_a_misclassified_image_of_one_row_or_column(cli, size):
    write_image("data/blue/0.png", "red", size)
    write_image("data/green/0.png", "red", size)
    cli("eval", WEIGHTS, "--data", "data", "--report", "report")
    assert "data:image/jpeg" in Path("report/index.html").read_text(encoding="utf-8")


def test_pack_keeps_an_image_that_is_too_long_for_jpeg(cli):
    write_classes("data/train", 1)
    write_classes("data/val", 1)
    content = write_image("data/train/red/long.png", "red", (80_000, 8)).read_bytes()
    cli("data", "pack", "data", "--out", "pack", "--side", 8)
    train = Dataset("pack").load_split("train")
    assert content in map(train.read_bytes, range(len(train)))
