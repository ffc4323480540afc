from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from zoo.reports.heat_maps import compute_class_activation_map


def test_activation_map_peaks_at_predicted_class_features(trained):
    classifier = zoo.load(trained)
    features = torch.zeros(1, 1024, 3, 3)
    blue, _, red = classifier.model.head.linear.weight.detach()
    features[0, :, 0, 2], features[0, :, 2, 0] = 2000 * red, 100 * blue
    classifier.model.features = lambda images: features
    activation_map = compute_class_activation_map(classifier, torch.zeros(1, 3, 32, 32, dtype=torch.uint8))
    assert activation_map.tolist() == [[[0, 0, 1], [0, 0, 0], [0, 0, 0]]]


@pytest.mark.parametrize("model", ["shufflenet_v2", "channelnet_v3"])
def test_each_image_gets_its_own_heat_map(cli, color_dataset, model):
    cli.train(color_dataset, f"model.name={model}")
    cli("predict", "run", color_dataset / "val", "--heatmaps", "maps")
    assert len(list(Path("maps").iterdir())) == 12
    assert np.array(Image.open("maps/0.heat.png"))[:, :256].mean((0, 1)).argmax() == 2
