"""Normalizes and sorts class names, so that all dataset formats and weight files agree on them."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path


def normalize_class_name(name: str) -> str:
    """Apply NFC, since macOS decomposes accents, and replace an ImageNet WordNet id with its class name."""
    # A directory name need not be valid UTF-8, but a weight file's metadata must be.
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    name = unicodedata.normalize("NFC", name).strip()
    return load_imagenet_classes().get(name, name)


def sort_class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Unique normalized names in natural order (1, 2, 10). WordNet ids keep ImageNet's order."""
    return tuple(dict.fromkeys(map(normalize_class_name, sorted(names, key=get_natural_sort_key))))


def find_case_conflict(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that differ only in case or whitespace, except single letters and ImageNet's Cardigan/cardigan."""
    names_by_key: dict[str, str] = {}
    for name in sorted(name for name in names if len(name) > 1 and name != "Cardigan"):
        if (other := names_by_key.setdefault(" ".join(name.casefold().split()), name)) != name:
            return other, name
    return None


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]{1,30})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


@functools.cache
def load_imagenet_classes() -> dict[str, str]:
    """ImageNet-1k's WordNet ids, in index order, with the names that torchvision's weights use."""
    lines = Path(__file__).with_name("imagenet_classes.txt").read_text(encoding="utf-8").splitlines()
    return {line[:9]: line[10:] for line in lines}
