import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
import torch
from safetensors.torch import load_file

import zoo
from tests.conftest import Cli
from tests.datasets import read_metrics, write_classes, write_image
from tests.publishers import randomize_batch_norm
from zoo.cli import main
from zoo.data.dataset import Dataset
from zoo.evaluation import Summary
from zoo.export import api
from zoo.export.quantization import load_calibration_batches, select_disjoint_splits
from zoo.export.verification import verify_accuracy
from zoo.preprocess import Preprocess
from zoo.weights import ModelMetadata, save_weights

ROOT = Path(__file__).parents[2]
FORMATS = "onnx", "pt2", "executorch", "ncnn", "safetensors"


@pytest.fixture(scope="session")
def channelnet(color_dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("channelnet")
    settings = "model.name=channelnet_v3", "model.width=0.25", "train.epochs=8", "train.eval_every=8"
    with pytest.raises(SystemExit, match="0"):
        main(["train", *map(str, Cli.train_arguments(color_dataset, settings, run_directory))])
    assert read_metrics(run_directory, "eval")[-1]["top1"] == 100
    return run_directory


def read_documented_example(runtime):
    page = (ROOT / "docs/export.md").read_text(encoding="utf-8")
    examples = dict(re.findall(r"### (.+)\n\n(?:[^`#].*\n|\n)*```python\n((?:.*\n)+?)```", page))
    return examples["Preprocessing"] + examples[runtime]


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("network", ["trained", "channelnet"])
def test_every_format_scores_like_its_source(cli, color_dataset, request, network, file_format):
    weights = request.getfixturevalue(network)
    assert "checked it" in cli("export", weights, "--format", file_format, "--out", "model").out
    assert not list(Path().glob(".*"))
    source, exported = (
        cli("eval", path, "--data", color_dataset, "--json", "--batch-size=5").json for path in (weights, "model")
    )
    assert exported == pytest.approx(source, abs=1e-4)
    assert cli("predict", "model", color_dataset / "val/red/0.png", "--json").json["label"] == "red"
    files = Path("model").iterdir() if file_format == "ncnn" else [Path("model")]
    assert not any(str(ROOT).encode() in file.read_bytes() for file in files)


@pytest.mark.parametrize(
    ("heading", "file_name"), [("ncnn", "model"), ("ExecuTorch", "model.pte"), ("pt2", "model.pt2")]
)
def test_documented_example_matches_zoo(channelnet, capsys, heading, file_name):
    zoo.export_model(channelnet, heading.lower(), file_name)
    (expected,) = zoo.load(file_name).predict(write_image("photo.jpg", "green", (200, 130)))
    exec(read_documented_example(heading), {})
    label, probability = capsys.readouterr().out.split()
    assert (label, float(probability)) == (expected.label, pytest.approx(expected.probability, abs=0.01))


def test_onnx_graph_uses_basic_operators_and_runs_without_torch(cli, channelnet):
    cli("export", channelnet, "--format", "onnx", "--image-size", 80, "--out", "model.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load("model.onnx")).graph
    assert {node.op_type for node in graph.node} <= {"Sub", "Conv", "Clip", "Add", "Reshape", "Transpose", "Concat"}
    assert max(len(value.type.tensor_type.shape.dim) for value in graph.value_info) == 4
    assert max(len(weight.dims) for weight in graph.initializer) == 4

    expected = cli("predict", "model.onnx", write_image("photo.jpg", "green", (200, 130)), "--json").json
    program = "import sys; sys.modules.update(torch=None, zoo=None)\n" + read_documented_example("ONNX Runtime")
    label, probability = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert (label, float(probability)) == (expected["label"], pytest.approx(expected["probability"], abs=0.01))


def test_shufflenet_v1_grouped_units_export_to_ncnn(cli):
    metadata = ModelMetadata(
        model="shufflenet_v1",
        options={"width": 0.5},
        classes=("a", "b", "c"),
        preprocess=Preprocess(image_size=64, resize=64),
    )
    save_weights(Path("weights"), randomize_batch_norm(metadata.build_model(), 64), metadata)
    assert "checked it" in cli("export", "weights", "--format", "ncnn", "--out", "model").out
    assert "Permute" in Path("model/model.ncnn.param").read_text()


@pytest.mark.parametrize(("network", "file_format"), [("trained", "onnx"), ("channelnet", "executorch")])
def test_int8_reports_float32_and_int8_measurements(cli, color_dataset, request, network, file_format):
    stdout = cli(
        "export",
        request.getfixturevalue(network),
        "--format",
        file_format,
        "--int8",
        "--data",
        color_dataset,
        "--out",
        "model",
    ).out
    rows = re.findall(r"(\w+): ([\d.]+) MB, [\d.]+ ms on one thread, top-1 ([\d.]+)%", stdout)
    assert [row[0] for row in rows] == ["float32", "int8"]
    assert float(rows[1][1]) < 0.7 * float(rows[0][1])
    assert cli("eval", "model", "--data", color_dataset, "--json").json["top1"] == pytest.approx(
        float(rows[1][2]), abs=0.01
    )
    assert float(rows[1][2]) >= 83
    if file_format == "onnx":  # Larger weights would saturate on x86 processors without VNNI.
        weights = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load("model").graph.initializer]
        assert max(abs(weight.astype(int)).max() for weight in weights if weight.dtype == "int8") == 64


def test_int8_above_max_loss_writes_no_file(cli, channelnet, color_dataset, monkeypatch):
    monkeypatch.setattr(api, "load_calibration_batches", lambda *_: [torch.full((1, 3, 32, 32), 116)])
    result = cli.run("export", channelnet, "--format", "onnx", "--int8", "--data", color_dataset, "--out", "model.onnx")
    assert (result.status, "int8:" in result.out, "nothing was written" in result.err) == (2, True, True)
    assert [path.name for path in Path().iterdir()] == ["cache"]


@pytest.mark.parametrize(
    ("image_count", "lost_count", "max_loss", "passes"),
    [(50, 2, None, True), (50, 3, None, False), (700, 7, None, True), (700, 8, None, False), (50, 1, 0, False)],
)
def test_default_max_loss_is_one_point_or_two_images(image_count, lost_count, max_loss, passes):
    before, after = (
        Summary(images=image_count, unreadable=0, top1=100 * correct_count / image_count, top5=None, loss=1)
        for correct_count in (image_count - 9, image_count - 9 - lost_count)
    )
    with nullcontext() if passes else pytest.raises(zoo.ZooError, match="nothing was written"):
        verify_accuracy(before, after, max_loss)


def test_calibration_samples_every_class_and_excludes_val():
    write_classes("data", 600, ["blue"])
    write_classes("data", 4, ["red"])
    train, val = select_disjoint_splits(Dataset("data"), SimpleNamespace(held_out=None, trained_on=None))
    assert not set(train.rows) & set(val.rows)
    images = torch.cat(load_calibration_batches(train, Preprocess(image_size=8, resize=8)))
    assert images.float().mean((2, 3)).argmax(1).bincount().tolist() == [2, 0, 254]


def test_float16_keeps_the_statistics_in_float32(cli, trained, score, color_dataset):
    cli("export", trained, "--format", "safetensors", "--float16", "--out", "half.safetensors")
    tensors = load_file("half.safetensors")
    assert (tensors["stem.0.conv.weight"].dtype, tensors["stem.0.norm.running_var"].dtype) == (torch.half, torch.float)
    assert score(color_dataset, weights="half.safetensors") == (12, 100)


def test_failed_verification_keeps_the_existing_export(cli, channelnet, monkeypatch):
    arguments = "export", channelnet, "--format", "ncnn", "--out", "model"
    cli(*arguments)
    original_bytes = Path("model/model.ncnn.bin").read_bytes()
    original_rewrite = api.rewrite_for_export
    monkeypatch.setattr(
        api,
        "rewrite_for_export",
        lambda model, preprocess, for_int8: original_rewrite(model, preprocess.model_copy(update={"mean": (0, 0, 0)})),
    )
    assert "differ from the source's" in cli.error(*arguments)
    assert ([path.name for path in Path().iterdir()], Path("model/model.ncnn.bin").read_bytes()) == (
        ["model"],
        original_bytes,
    )


def test_export_overwrites_only_an_previous_export(cli, trained):
    for _ in range(2):
        cli("export", trained, "--format", "safetensors", "--out", "model")
    for weights, file_format, output_path in (
        (trained, "safetensors", trained / "last.safetensors"),
        (trained, "ncnn", trained),
        ("model", "onnx", "model"),
    ):
        assert "not an earlier export" in cli.error("export", weights, "--format", file_format, "--out", output_path)


def test_cli_rejects_invalid_options(cli, trained, monkeypatch):
    export = "export", trained, "--out", "model", "--format"
    assert "Set data (--data" in cli.error(*export, "onnx", "--int8")
    assert "onnx and executorch" in cli.error(*export, "ncnn", "--int8", "--data", ".")
    Path("cut.onnx").write_bytes(b"\x08\x08\x12\x07pytorch\x3a\xff")
    assert "cut.onnx is corrupt" in cli.error("predict", "cut.onnx", ".")
    monkeypatch.setitem(sys.modules, "pnnx", None)
    assert "pip install ncnn pnnx" in cli.error(*export, "ncnn")


def test_export_model_returns_its_measurements(channelnet, color_dataset):
    measurements = []
    result = zoo.export_model(
        channelnet, "onnx", "model.onnx", precision="int8", data=color_dataset, on_measurement=measurements.append
    )
    assert (result.path, result.format) == (Path("model.onnx").resolve(), "onnx")
    assert measurements == [result.float32_baseline, result.measurement]
    assert [measurement.precision for measurement in measurements] == ["float32", "int8"]
    assert result.measurement.size_bytes == result.path.stat().st_size
    assert (result.float32_baseline.summary.images, result.float32_baseline.summary.top1) == (12, 100)
    assert zoo.load(result.path).predict(color_dataset / "val/red/0.png")[0].label == "red"
    with pytest.raises(zoo.ZooError, match="requires device 'cpu' or 'auto', got 'cuda'"):
        zoo.load(result.path, device="cuda")


@pytest.mark.parametrize("file_format", ["onnx", "executorch"])
def test_export_model_prints_nothing_and_leaves_logging_unconfigured(channelnet, color_dataset, file_format):
    """In a subprocess, because pytest's own log handlers turn `logging.basicConfig` into a no-op."""
    program = f"""
import logging, sys
import zoo
zoo.export_model(sys.argv[1], "{file_format}", "model", precision="int8", data=sys.argv[2], max_loss=100)
assert (logging.root.handlers, logging.root.level, logging.root.manager.disable) == ([], logging.WARNING, 0)
"""
    process = subprocess.run([sys.executable, "-c", program, channelnet, color_dataset], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "onxx"}, "Did you mean 'onnx'"),
        ({"precision": "fp16"}, "Choose from: float32, float16, int8"),
        ({"format": "onnx", "precision": "float16"}, "supports only safetensors, got format 'onnx'"),
        ({"image_size": 0}, "image_size must be an integer from 8 to 2048, got 0"),
        ({"max_loss": -1, "data": "."}, "max_loss must be at least 0"),
        ({"max_loss": 1}, "max_loss requires a dataset"),
        ({"weights": "missing"}, "'missing' do not exist"),
        ({"output_path": "notes.txt"}, "not an earlier export"),
        ({"output_path": "notes.txt/model"}, "Cannot export to .*notes.txt"),
    ],
)
def test_export_model_rejects_invalid_arguments(channelnet, arguments, message):
    Path("notes.txt").write_text("notes")
    with pytest.raises(zoo.ZooError, match=message):
        zoo.export_model(**{"weights": channelnet, "format": "safetensors", "output_path": "model"} | arguments)
    assert [path.read_text() for path in Path().iterdir()] == ["notes"]
