"""Selects the train and val images of a run, so that the model has seen no val image."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from zoo.data.dataset import Dataset
from zoo.data.history import TrainingHistory, find_held_out_images, find_trained_images
from zoo.data.holdout import MAX_HELD_OUT_COUNT, HoldoutSplit, Mask, select_held_out
from zoo.data.identity.grouping import expand_to_groups, group_by_declaration, group_copies
from zoo.data.identity.hashing import Identities
from zoo.data.identity.record import TrainingRecord, find_copies
from zoo.data.samples import Indices, Samples
from zoo.data.unreadable import find_unreadable_images, find_unsupported_images, require_few_unreadable
from zoo.errors import ZooError, format_truncated_list

logger = logging.getLogger(__name__)

_MIN_VAL_COUNT, _MAX_OMITTED_CLASS_FRACTION = 30, 1 / 4


@dataclass(frozen=True)
class TrainingData:
    train: Samples
    val: Samples
    held_out: HoldoutSplit | None
    trained_on: TrainingRecord | None
    """None when a run of format version 1 is resumed."""


def create_training_split(
    dataset: Dataset, val_fraction: float = 0.2, split_seed: int = 0, parents: Sequence[TrainingHistory] = ()
) -> TrainingData:
    """Without a val split, hold out `val_fraction` of train. `parents` are the pretrained model and the teacher."""
    train, val = dataset.load_train_and_val()
    clusters, identities = group_copies(dataset.load_identities(train), train.labels)
    records = [parent.trained_on for parent in parents if parent.trained_on]
    with_stored_val = None
    if val is not None:
        val_identities = dataset.load_identities(val)
        is_overlap = find_copies(val_identities, identities)
        for parent in parents:
            is_overlap |= find_trained_images(parent, val_identities, is_compared_directly(parent, train))
        is_overlap = expand_to_train_groups(train, val, is_overlap)
        record = TrainingRecord.from_identities(identities, val_identities[is_overlap], records)
        with_stored_val = TrainingData(train, val, dataset.held_out, record)
        if is_val_sufficient(dataset, val, is_overlap):
            return replace(with_stored_val, val=exclude_trained_images(val, is_overlap))

    groups, fraction = group_by_declaration([train], clusters), min(val_fraction, MAX_HELD_OUT_COUNT / len(train))
    is_trained = expand_to_groups(_find_trained_by_parents(parents, identities), groups)
    was_held_out = np.any([find_held_out_images(parent, identities) for parent in parents], axis=0) if parents else None
    is_held_out = select_held_out(train, groups, fraction, split_seed, is_trained, was_held_out)
    if with_stored_val:
        val = with_stored_val.val
        if not is_overlap.all() and is_held_out.sum() <= count_usable_images(val, is_overlap):
            return replace(with_stored_val, val=exclude_trained_images(val, is_overlap))
        logger.warning(
            "%d of the %d val images overlap the training images, so part of the train split is held out instead.",
            *(is_overlap.sum(), len(val)),
        )
    if not is_held_out.any():
        raise ZooError(f"{dataset.root} {_explain_empty_holdout(train, groups, is_trained)}")
    train, val = divide_samples(train, is_held_out)
    record = TrainingRecord.from_identities(identities[~is_held_out], identities[:0], records)
    return TrainingData(train, val, HoldoutSplit.from_samples(val, fraction, split_seed), record)


def is_val_sufficient(dataset: Dataset, val: Samples, is_trained: Mask) -> bool:
    """If not, a holdout split of train replaces `val`, provided that it has more usable images."""
    if dataset.held_out:  # A pack's training images are downscaled, so they are the last resort.
        return not is_trained.all()
    return count_usable_images(val, is_trained) >= min(_MIN_VAL_COUNT, len(val) / 2)


def count_usable_images(val: Samples, is_trained: Mask) -> int:
    """Return the number of unseen images, or 0 if they omit classes that make up much of `val`."""
    has_class = np.isin(val.labels, val.labels[~is_trained])
    return int((~is_trained).sum()) if (~has_class).mean() <= _MAX_OMITTED_CLASS_FRACTION else 0


def expand_to_train_groups(train: Samples, samples: Samples, is_trained: Mask) -> Mask:
    """Add the `samples` that are in a declared group with one of `train` or of `is_trained`."""
    is_trained = np.append(np.ones(len(train), np.bool_), is_trained)
    return expand_to_groups(is_trained, group_by_declaration([train, samples]))[len(train) :]


def is_compared_directly(history: TrainingHistory, train: Samples) -> bool:
    """Return whether `train` stands in for the training images that a sampled record omits."""
    return bool(history.trained_on and history.trained_on.is_sampled and history.trained_on.includes_dataset(train))


def restore_training_split(dataset: Dataset, history: TrainingHistory) -> TrainingData:
    """Return the split that a stopped run recorded, which may have depended on weights that no longer exist."""
    train, val = dataset.load_train_and_val()
    if val is not None and history.trained_on:
        is_trained = history.trained_on.match_files(dataset.load_identities(val))
        is_replaced = history.held_out and history.held_out != dataset.held_out
        val = None if is_replaced else exclude_trained_images(val, is_trained)
    if val is None:
        indices = history.held_out.find_indices(train) if history.held_out else np.zeros(0, np.int64)
        train, val = divide_samples(train, np.isin(np.arange(len(train)), indices))
    return TrainingData(train, val, history.held_out, history.trained_on)


def require_readable_images(dataset: Dataset, data: TrainingData) -> None:
    """Apply the limit on unreadable images before the run starts."""
    for samples, description in ((data.train, "training images"), (data.val, "val images")):
        errors = find_unreadable_images(samples, dataset.load_identities(samples))
        require_few_unreadable(errors | find_unsupported_images(samples), len(samples) - len(errors), description)


def exclude_trained_images(samples: Samples, is_trained: Mask) -> Samples:
    if locations := [samples.get_location(index) for index in np.flatnonzero(is_trained).tolist()]:
        logger.warning(
            "Not scoring %d of the %d images, which are training images, copies of them or in the same group: %s",
            *(len(locations), len(samples), format_truncated_list(locations, 3)),
        )
    return replace(samples.take(np.flatnonzero(~is_trained)), overlap_count=len(locations))


def divide_samples(samples: Samples, is_held_out: Mask) -> tuple[Samples, Samples]:
    val = replace(samples.take(np.flatnonzero(is_held_out)), skipped=())
    return samples.take(np.flatnonzero(~is_held_out)), val


def _find_trained_by_parents(parents: Sequence[TrainingHistory], identities: Identities) -> Mask:
    is_trained = np.zeros(len(identities), np.bool_)
    for parent in parents:
        is_trained |= find_trained_images(parent, identities)
    return is_trained


def _explain_empty_holdout(samples: Samples, groups: Indices, is_trained: Mask) -> str:
    if samples.count_per_class().max() < 2:
        return "has one image per class, so none can be held out. Add more images or a val split."
    if is_trained.any():
        return (
            f"has no image to hold out: model.pretrained or distil.teacher was trained on {is_trained.sum():,} of its "
            f"{len(samples):,} images. Add new images, or a val split of images that those weights have not seen."
        )
    return (
        f"has no image to hold out: its {len(samples):,} images form {len(np.unique(groups)):,} groups, as copies or "
        "by data.group_column, and train needs each of them. Add distinct images or a val split."
    )
