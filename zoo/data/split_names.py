"""Recognizes split names in directory names, file names and table fields."""

import re

UNSPLIT = "all"
"""The name of the only split of a dataset that has no train, val or test split."""

_SPLITS_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "dev", "eval"), "val"),
    "publictest": "val",  # FER2013's names.
    "privatetest": "test",
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_STOP_WORDS = {"set", "split", "data", "dataset", "images", "image", "imgs", "img", "seg", "ilsvrc"}
_LABEL_FILE_WORDS = {"label", "labels", "list", "annotations", "metadata", "trainval", "loc", "solution"}


def parse_split_name(name: str) -> str | None:
    """Match the whole name: `Val` gives val and `training_set` gives train, but `test tube` gives None."""
    words = [word for word in _tokenize_name(name) if word not in _STOP_WORDS]
    return _SPLITS_BY_WORD.get("".join(words))


def find_split_in_name(name: str) -> str | None:
    """Match any word, as in `LOC_val_solution` or `pets_train`. Returns None unless exactly one split matches."""
    splits = {_SPLITS_BY_WORD[word] for word in _tokenize_name(name) if word in _SPLITS_BY_WORD}
    return splits.pop() if len(splits) == 1 else None


def is_label_file_name(file_stem: str) -> bool:
    """True for `val` and `train_labels`, false for `train_log`."""
    words = set(_tokenize_name(file_stem)) - _STOP_WORDS
    return bool(words) and words <= _LABEL_FILE_WORDS | _SPLITS_BY_WORD.keys()


def _tokenize_name(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
