"""What a weight file states about the images that its model has seen."""

from typing import Protocol

import numpy as np

from zoo.data.holdout import HoldoutSplit, Mask
from zoo.data.identity.hashing import Identities
from zoo.data.identity.record import TrainingRecord


class TrainingHistory(Protocol):
    """Weights of format version 1 have no `trained_on`, and imported weights have neither field."""

    @property
    def held_out(self) -> HoldoutSplit | None: ...

    @property
    def trained_on(self) -> TrainingRecord | None: ...


def find_trained_images(history: TrainingHistory, identities: Identities, only_recorded: bool = False) -> Mask:
    """Return whether the model may have been trained on each image.

    If the images are the training data but the record cannot identify each one, only the held-out ones are unseen.
    `only_recorded` disables that, for a caller that also compares them with the training images themselves.
    """
    is_held_out = find_held_out_images(history, identities)
    if history.trained_on:
        is_trained, is_sufficient = history.trained_on.match_images(identities)
    else:
        is_trained = np.zeros(len(identities), np.bool_)
        is_sufficient = not (history.held_out and history.held_out.is_same_dataset(is_held_out))
    return is_trained if is_sufficient or only_recorded else is_trained | ~is_held_out


def find_held_out_images(history: TrainingHistory, identities: Identities) -> Mask:
    return history.held_out.match_files(identities) if history.held_out else np.zeros(len(identities), np.bool_)
