"""Selects the images to score, without those that the model was trained on."""

import logging

import numpy as np

from zoo.data.dataset import Dataset
from zoo.data.history import TrainingHistory, find_trained_images
from zoo.data.holdout import Mask
from zoo.data.identity.grouping import expand_to_groups, group_by_declaration, group_copies
from zoo.data.identity.record import TrainingRecord, find_copies
from zoo.data.samples import Samples
from zoo.data.split_names import UNSPLIT, parse_split_name
from zoo.data.training_split import (
    count_usable_images,
    divide_samples,
    exclude_trained_images,
    expand_to_train_groups,
    is_val_sufficient,
)
from zoo.errors import ZooError

logger = logging.getLogger(__name__)


def select_evaluation_samples(
    dataset: Dataset, history: TrainingHistory, split: str | None = None
) -> tuple[Samples, str]:
    """Return the samples and a description of them. Only `split="train"` includes training images."""
    split = split and (parse_split_name(split) or split)
    if split == "train":
        return _select_train_samples(dataset, history), "the train split"
    if split and (split != "val" or not history.held_out):
        return _select_unseen_samples(dataset, history, split), f"the {split} split"
    if "val" in dataset.split_names:
        _require_same_holdout(dataset, history)
        samples = dataset.load_split("val")
        is_trained = _find_trained_samples(dataset, history, samples)
        if not _is_val_replaced(dataset, history, samples, is_trained):
            return _exclude_or_raise(dataset, history, samples, is_trained), "the val split"
        split = "val"
    if (is_held_out := _find_held_out_samples(dataset, history)) is not None:
        return _select_held_out_samples(dataset, history, is_held_out), "the images held out in training"
    if UNSPLIT in dataset.split_names:
        samples = _select_unseen_samples(dataset, history, UNSPLIT)
        return samples, "the images not used in training" if samples.overlap_count else "all images"
    if split or "test" in dataset.split_names:
        return _select_unseen_samples(dataset, history, split or "test"), f"the {split or 'test'} split"
    raise ZooError(
        f'{dataset.root} has only a train split. To evaluate it, pass --split train, or split="train" in Python.'
    )


def _is_val_replaced(dataset: Dataset, history: TrainingHistory, val: Samples, is_trained: Mask) -> bool:
    """Training holds out part of train when too few val images are unseen."""
    if dataset.held_out or (is_held_out := _find_held_out_samples(dataset, history)) is None:
        return False
    # Training made this decision while the held-out images were still part of train.
    is_overlap = is_trained | _find_train_copies(dataset, dataset.load_split(dataset.train_split_name), val)
    is_holdout_larger = int(is_held_out.sum()) > count_usable_images(val, is_overlap)
    return is_holdout_larger and not is_val_sufficient(dataset, val, is_overlap)


def _find_train_copies(dataset: Dataset, train: Samples, samples: Samples) -> Mask:
    _, train_identities = group_copies(dataset.load_identities(train), train.labels)
    return find_copies(dataset.load_identities(samples), train_identities)


def _select_train_samples(dataset: Dataset, history: TrainingHistory) -> Samples:
    if dataset.packed_side:
        logger.warning("A pack's training images are downscaled, so their score differs from the originals'.")
    samples = dataset.load_split(dataset.train_split_name)
    is_held_out = None if "val" in dataset.split_names else _find_held_out_samples(dataset, history)
    return samples if is_held_out is None or is_held_out.all() else divide_samples(samples, is_held_out)[0]


def _select_held_out_samples(dataset: Dataset, history: TrainingHistory, is_held_out: Mask) -> Samples:
    all_samples = dataset.load_split(dataset.train_split_name)
    identities, (_, samples) = dataset.load_identities(all_samples), divide_samples(all_samples, is_held_out)
    if history.held_out and len(samples) < len(history.held_out):
        logger.warning("Only %d of the %d held-out images were found.", len(samples), len(history.held_out))
    if history.trained_on:  # A pack's holdout split is made without regard to the images that trained a parent.
        return _exclude_or_raise(dataset, history, samples, history.trained_on.match_files(identities[is_held_out]))
    # Format version 1 separated copies, and trained on the rest of this dataset.
    clusters, _ = group_copies(identities, all_samples.labels)
    is_trained = expand_to_groups(~is_held_out, group_by_declaration([all_samples], clusters))
    return _exclude_or_raise(dataset, history, samples, is_trained[is_held_out])


def _select_unseen_samples(dataset: Dataset, history: TrainingHistory, split: str) -> Samples:
    samples = dataset.load_split(split)
    return _exclude_or_raise(dataset, history, samples, _find_trained_samples(dataset, history, samples))


def _exclude_or_raise(dataset: Dataset, history: TrainingHistory, samples: Samples, is_trained: Mask) -> Samples:
    if is_trained.all() and history.trained_on and history.trained_on.is_sampled:
        raise ZooError(
            f"The weights were trained on some or all of the {len(samples):,} images to score in {dataset.root}, and "
            f"record only a sample of their {history.trained_on.images:,} training images. To identify the unseen "
            "images, use a dataset with them as its test split and the training images as its train split. For the "
            'accuracy on training images, pass --split train, or split="train" in Python.'
        )
    if is_trained.all():
        raise ZooError(
            f"The weights were trained on the {len(samples):,} images to score in {dataset.root}, or on copies of "
            "them. Use images that they have not seen. For the accuracy on training images, pass --split train, or "
            'split="train" in Python.'
        )
    return exclude_trained_images(samples, is_trained)


def _find_trained_samples(dataset: Dataset, history: TrainingHistory, samples: Samples) -> Mask:
    if not history.trained_on and not history.held_out:
        return np.zeros(len(samples), np.bool_)
    identities = dataset.load_identities(samples)
    train = _load_trained_split(dataset, history.trained_on) if history.trained_on else None
    if train is None or train is samples:
        return expand_to_groups(find_trained_images(history, identities), group_by_declaration([samples]))
    is_trained = find_trained_images(history, identities, only_recorded=True)
    if history.trained_on and history.trained_on.is_sampled:
        is_trained |= _find_train_copies(dataset, train, samples)
    return expand_to_train_groups(train, samples, is_trained)


def _load_trained_split(dataset: Dataset, record: TrainingRecord) -> Samples | None:
    """Return the dataset's train split if the weights were trained on it."""
    try:
        train = dataset.load_split(dataset.train_split_name)
    except ZooError:  # A missing or invalid train split does not prevent scoring another one.
        return None
    return train if record.includes_dataset(train) else None


def _find_held_out_samples(dataset: Dataset, history: TrainingHistory) -> Mask | None:
    """A mask over the train split, or None if this is not the dataset that training held images out from."""
    if not history.held_out or dataset.train_split_name not in dataset.split_names:
        return None
    identities = dataset.load_identities(dataset.load_split(dataset.train_split_name))
    is_held_out = history.held_out.match_files(identities)
    return is_held_out if history.held_out.is_same_dataset(is_held_out) else None


def _require_same_holdout(dataset: Dataset, history: TrainingHistory) -> None:
    """Weights without a record cannot identify their training images in a pack's own holdout split."""
    held_out, packed = history.held_out, dataset.held_out
    if not history.trained_on and held_out and packed and packed != held_out and packed.shares_images(held_out):
        raise ZooError(
            f"{dataset.root} holds out other images than the weights' training run did, so its val split contains "
            "training images. Evaluate on the dataset that the pack was created from."
        )
