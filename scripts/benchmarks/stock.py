"""The stock baseline: torchvision's ShuffleNet v2 with ImageFolder, eager float32 and SGD, as users write it."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

BATCH_SIZE = 64
TO_TENSOR = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


def create_loader(directory: Path, steps: list[Any], is_training: bool) -> DataLoader[Any]:
    images = torchvision.datasets.ImageFolder(directory, transforms.Compose([*steps, *TO_TENSOR]))
    # On two cores, two workers trained fastest and none scored fastest.
    cores = os.cpu_count() or 1
    workers = min(cores, 16) if is_training or cores > 2 else 0
    return DataLoader(
        images, BATCH_SIZE, is_training, num_workers=workers, drop_last=is_training, persistent_workers=is_training
    )


def train(model: nn.Module, directory: Path, size: int, epochs: int, device: str) -> None:
    loader = create_loader(
        directory, [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()], is_training=True
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.5 * BATCH_SIZE / 1024, momentum=0.9, weight_decay=4e-5)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * len(loader))
    for _ in range(epochs):
        for images, labels in loader:
            nn.functional.cross_entropy(model(images.to(device)), labels.to(device), label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


@torch.inference_mode()
def predict(model: nn.Module, directory: Path, size: int, device: str) -> list[tuple[str, int, int]]:
    """Each image's path, label and prediction."""
    loader: Any = create_loader(
        directory, [transforms.Resize(round(size / 0.875)), transforms.CenterCrop(size)], is_training=False
    )
    model.eval()
    predictions = torch.cat([model(images.to(device)).argmax(1) for images, _ in loader]).tolist()
    return [(*sample, prediction) for sample, prediction in zip(loader.dataset.samples, predictions, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train", "predict"))
    parser.add_argument("data", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    classes = sum(path.is_dir() for path in (options.data / "val").iterdir())
    model = torchvision.models.shufflenet_v2_x1_0(num_classes=classes).to(options.device)
    if options.action == "train":
        train(model, options.data / "train", options.size, options.epochs, options.device)
        torch.save(model.state_dict(), options.weights)
    else:
        model.load_state_dict(torch.load(options.weights))
    rows = predict(model, options.data / "val", options.size, options.device)
    if options.action == "predict":
        print(*(f"{path} {prediction}" for path, _, prediction in rows), sep="\n")
    else:
        print(json.dumps({"top1": 100 * sum(label == prediction for _, label, prediction in rows) / len(rows)}))


if __name__ == "__main__":
    if sys.platform == "linux":  # As zoo does: workers that are not forked first spend seconds on imports.
        torch.multiprocessing.set_start_method("fork")
    main()
