"""Decodes every image of a dataset, and reports the problems that would affect training."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL.PngImagePlugin import PngInfo

from zoo.config import Config
from zoo.data.class_names import get_natural_sort_key
from zoo.data.dataset import Dataset
from zoo.data.identity.grouping import group_by_declaration, group_copies
from zoo.data.identity.hashing import Identities
from zoo.data.preview import load_preview_batch
from zoo.data.samples import Samples
from zoo.data.training_split import TrainingData, create_training_split, require_readable_images
from zoo.data.unreadable import find_unreadable_images
from zoo.errors import ZooError, format_truncated_list
from zoo.filesystem import require_replaceable, write_file_atomically
from zoo.preprocess import Preprocess
from zoo.reports.images import read_png_title, render_image_grid
from zoo.training.api import resolve_config
from zoo.training.finetune import load_pretrained_model
from zoo.training.teacher_models import is_zoo_teacher, load_teacher_model

IMBALANCE_WARNING_RATIO = 10
_PREVIEW_TITLE = "A training batch, from zoo data check"
_PREVIEW_IMAGE_COUNT = 32


class SampleReference(NamedTuple):
    split: str
    label: str
    path: str


@dataclass
class CheckResult:
    """The field names are the keys of `zoo data check --json`."""

    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Image counts by split, then by class."""
    held_out: int = 0
    overlap: int = 0
    """The number of val images that training does not score, because the model sees them or their copies."""
    imbalance: float | None = None
    """The ratio of the largest to the smallest training class."""
    unreadable: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    duplicates_across_splits: list[list[SampleReference]] = field(default_factory=list)
    duplicates_across_labels: list[list[SampleReference]] = field(default_factory=list)
    other_duplicates: list[list[SampleReference]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why training would fail."""
    preview: str | None = None

    @property
    def classes(self) -> list[str]:
        return sorted({name for counts in self.counts.values() for name in counts}, key=get_natural_sort_key)


def check_dataset(dataset: Dataset, config: Config, preview: Path) -> CheckResult:
    require_replaceable(preview, "a zoo preview", lambda path: read_png_title(path) == _PREVIEW_TITLE)
    result = CheckResult()
    data = metadata = None
    teacher = config.distil.teacher
    try:
        pretrained_model = load_pretrained_model(config.model)
        models = (pretrained_model, load_teacher_model(teacher) if is_zoo_teacher(teacher) else None)
        parents = [model.metadata for model in models if model and model.metadata]
        data = create_training_split(dataset, config.data.val_fraction, config.data.split_seed, parents)
        config, metadata = resolve_config(config, dataset, data, pretrained_model)
        metadata.build_model()
    except ZooError as error:
        result.errors.append(str(error))
    splits = dict(_load_splits(dataset, data, result))
    _inspect_images(dataset, splits, result)
    if data:
        _check_training_data(dataset, data, result)
    if data and metadata and not result.errors:
        _write_preview(config, data.train, metadata.preprocess, preview)
        result.preview = str(preview)
    return result


def _load_splits(dataset: Dataset, data: TrainingData | None, result: CheckResult) -> Iterator[tuple[str, Samples]]:
    """The splits as training uses them or, if `data` is None, as they are stored."""
    if data:
        yield "train", data.train
        stored_val = dataset.load_train_and_val()[1] if data.val.overlap_count else None
        yield "val", stored_val or data.val
        result.held_out, result.overlap = len(data.held_out or ()), data.val.overlap_count
    for name in dataset.split_names:
        if data and name != "test":
            continue
        try:
            yield name, dataset.load_split(name)
        except ZooError as error:
            if str(error) not in result.errors:
                (result.warnings if name == "test" else result.errors).append(str(error))


def _inspect_images(dataset: Dataset, splits: dict[str, Samples], result: CheckResult) -> None:
    identities = {split: dataset.load_identities(samples) for split, samples in splits.items()}
    for split, samples in splits.items():
        result.counts[split] = dict(zip(samples.classes, samples.count_per_class().tolist(), strict=True))
        result.skipped |= {item.location: item.reason for item in samples.skipped}
        result.unreadable |= find_unreadable_images(samples, identities[split])
    if splits:
        _find_duplicates(splits, np.concatenate(list(identities.values())), result)


def _find_duplicates(splits: dict[str, Samples], identities: Identities, result: CheckResult) -> None:
    class_indices = {name: index for index, name in enumerate(result.classes)}
    labels = [np.array([class_indices[name] for name in split.classes])[split.labels] for split in splits.values()]
    clusters, _ = group_copies(identities, np.concatenate(labels))
    # The images of one `data.group_column` value are no copies of each other.
    groups = group_by_declaration([replace(samples, group_ids=None) for samples in splits.values()], clusters)
    is_copy = (np.bincount(groups)[groups] > 1) & identities["is_readable"]
    members = ((split, index) for split, samples in splits.items() for index in range(len(samples)))
    references = defaultdict(list)
    for group, (split, index) in compress(zip(groups.tolist(), members, strict=True), is_copy):
        references[group].append(_create_reference(split, splits[split], index))
    for copies in references.values():
        if len(copies) > 1:
            _record_duplicates(copies, result)


def _create_reference(split: str, samples: Samples, index: int) -> SampleReference:
    return SampleReference(split, samples.classes[samples.labels[index]], samples.get_location(index))


def _record_duplicates(references: list[SampleReference], result: CheckResult) -> None:
    splits, labels = {reference.split for reference in references}, {reference.label for reference in references}
    if len(splits) > 1:
        result.duplicates_across_splits.append(references)
    if len(labels) > 1:
        result.duplicates_across_labels.append(references)
    if len(splits) == len(labels) == 1:
        result.other_duplicates.append(references)


def _check_training_data(dataset: Dataset, data: TrainingData, result: CheckResult) -> None:
    try:
        require_readable_images(dataset, data)
    except ZooError as error:
        result.errors.append(str(error))
    unreadable_train = data.train.take(np.flatnonzero(~dataset.load_identities(data.train)["is_readable"]))
    if data.val.overlap_count:
        result.warnings.append(f"{data.val.overlap_count:,} val images are seen in training, so they are not scored.")
    for label in np.flatnonzero(unreadable_train.count_per_class() == data.train.count_per_class()):
        result.warnings.append(f"No training image of '{data.train.classes[label]}' can be read.")

    (largest, max_count), *_, (smallest, min_count) = Counter(result.counts["train"]).most_common()
    result.imbalance = max_count / min_count
    if result.imbalance >= IMBALANCE_WARNING_RATIO:
        result.warnings.append(
            f"'{largest}' has {result.imbalance:.0f} times the training images of '{smallest}'. "
            "Consider data.balanced=true, and check the per-class metrics of `zoo eval --report`."
        )
    if absent := [name for name, count in result.counts["val"].items() if not count]:
        result.warnings.append(
            f"Classes with no val images, which are not evaluated: {format_truncated_list(map(repr, absent))}."
        )
    if unknown := sorted(result.counts.get("test", {}).keys() - set(data.train.classes)):
        result.warnings.append(
            f"The test split cannot be evaluated: train lacks {format_truncated_list(map(repr, unknown))}."
        )


def _write_preview(config: Config, samples: Samples, preprocess: Preprocess, path: Path) -> None:
    classes = samples.classes
    images, targets = load_preview_batch(config, samples, preprocess)
    images, targets = images[:_PREVIEW_IMAGE_COUNT], targets[:_PREVIEW_IMAGE_COUNT]
    if targets.dim() == 1:
        captions = [classes[label] for label in targets.tolist()]
    else:
        captions = [" + ".join(classes[label] for label in target.nonzero().flatten()) for target in targets]
    grid = render_image_grid(images.float().round().to(torch.uint8), captions)
    png_info = PngInfo()
    png_info.add_text("Title", _PREVIEW_TITLE)
    with write_file_atomically(path) as temporary_path:
        grid.save(temporary_path, "PNG", pnginfo=png_info)
