from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import zoo
from tests.datasets import write_classes, write_image
from zoo.device import DeviceContext
from zoo.preprocess import Normalizer, Preprocess
from zoo.weights import ModelMetadata, save_weights


def test_top5_and_loss_match_known_logits(cli):
    metadata = ModelMetadata(
        model="shufflenet_v2", options={}, classes=list("abcdefg"), preprocess=Preprocess(image_size=32, resize=32)
    )
    model, logits = metadata.build_model(), torch.arange(7.0).flip(0)
    model.head.linear.load_state_dict({"weight": torch.zeros(7, 1024), "bias": logits})
    save_weights(Path("fixed.safetensors"), model, metadata)
    write_classes("data", 1, dict.fromkeys("aefg", "red"))
    score = cli("eval", "fixed.safetensors", "--data", "data", "--json").json
    assert (score["top1"], score["top5"]) == (25, 50)
    assert score["loss"] == pytest.approx(-logits.log_softmax(0)[[0, 4, 5, 6]].mean().item())


def test_predict_prints_ranked_classes(cli, trained, color_dataset):
    lines = cli(
        "predict", trained, write_image("one.dat", "green", format="PNG"), color_dataset / "val", "--json"
    ).json_lines
    assert [line["label"] for line in lines] == ["green"] + ["blue"] * 4 + ["green"] * 4 + ["red"] * 4
    first = lines[0]
    assert first["path"] == "one.dat"
    assert first["top"][0] == {"label": "green", "probability": first["probability"]}
    assert sum(entry["probability"] for entry in first["top"]) == pytest.approx(1)
    assert cli("predict", trained, "one.dat").out.startswith("one.dat  green  ")


def test_predict_reports_unreadable_files(cli, trained):
    write_image("photos/good.png")
    Path("photos/bad.png").touch()
    result = cli("predict", trained, "photos", "--json")
    assert (len(result.json_lines), result.err.count("bad.png")) == (1, 1)
    assert "bad.png" in cli.error("predict", trained, "photos/bad.png", "photos/good.png")
    assert "missing does not exist" in cli.error("predict", trained, "missing")


def test_predict_accepts_every_image_type(trained):
    classifier, path = zoo.load(trained), write_image("red.png")
    image = Image.open(path)
    predictions = classifier.predict([path, "red.png", path.read_bytes(), image, np.array(image)])
    assert {prediction.label for prediction in predictions} == {"red"}
    assert [p.probability for p in predictions] == pytest.approx([classifier.predict(path)[0].probability] * 5)
    assert classifier.predict([]) == []
    assert classifier.model(torch.zeros(2, 3, 32, 32)).shape == (2, len(classifier.classes))
    with pytest.raises(zoo.ZooError, match=r"missing\.png"):
        classifier.predict([path, "missing.png"])
    with pytest.raises(zoo.ZooError, match="uint8"):
        classifier.predict(np.zeros((8, 8, 3)))


@pytest.mark.parametrize("shape", [(100, 163), (171, 90), (20, 20)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_preprocessing_matches_torchvision(shape, interpolation):
    image = torch.randint(256, (3, *shape), dtype=torch.uint8)
    preprocess = Preprocess(image_size=56, resize=64, interpolation=interpolation)
    reference = v2.Compose(
        [
            v2.Resize(64, v2.InterpolationMode(interpolation)),
            v2.CenterCrop(56),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(preprocess.mean, preprocess.std),
        ]
    )
    actual = Normalizer(preprocess, DeviceContext.choose("cpu"))(preprocess(image)[None])
    torch.testing.assert_close(actual[0], reference(image), atol=0.02, rtol=0)


def test_resize_mode_is_stored_in_the_weight_file(cli, color_dataset):
    cli.train(color_dataset, "data.resize_mode=pad")
    square = zoo.load("run").preprocess(torch.full((3, 64, 16), 255, dtype=torch.uint8))
    assert square[0, 0].tolist() == [0] * 12 + [255] * 8 + [0] * 12
