"""Finds segmentation masks that are stored with the images of a class."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from zoo.data.decode import ImageDecodeError, decode_image

# The lookarounds match word boundaries, including those of camelCase.
_MASK_WORD = re.compile(
    r"(?:(?i:masks?)|(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(?:seg|seg.?map|segment(?:ed|ation)?|gt|ground.?truth|label(?:.?map)?|annotation|trimap)s?))"
    r"(?:(?![A-Za-z])|(?=[A-Z][a-z]))"
)
_IMAGE_WORDS = {"images", "image", "imgs", "img"}
_PROBED_FILE_COUNT = 5
_MAX_LEVEL_COUNT, _MIN_PIXEL_FRACTION = 4, 0.85


def find_masks(directory: Path, paths: Sequence[str]) -> set[str]:
    """Return the paths that are named as masks, like `cat/masks/1.png`, belong to an image and have few colors.

    `paths` are relative to `directory`, and start with the class. The name and the colors are not enough, since a
    sample may be an icon of a mask or a scan of a label.
    """
    paths_by_class = defaultdict(list)
    for path in paths:
        class_name, _, relative_path = path.partition("/")
        paths_by_class[class_name].append(relative_path)
    if any(name.lower() in _IMAGE_WORDS for name in paths_by_class):  # The top level may be `images` and `masks`.
        return _find_class_masks(directory, paths)
    return {
        f"{class_name}/{mask}"
        for class_name, class_paths in paths_by_class.items()
        for mask in _find_class_masks(directory / class_name, class_paths)
    }


def _find_class_masks(directory: Path, paths: Sequence[str]) -> set[str]:
    """Files with the same directory and mask words are classified together, by a majority of a few probes."""
    groups = defaultdict(list)
    for path in paths:
        if words := _MASK_WORD.findall(path):
            groups[path.rpartition("/")[0], *words].append(path)
    if not groups:
        return set()
    paths_by_stem = defaultdict(list)
    for path in paths:
        paths_by_stem[_tokenize_stem(path)].append(path)
    image_parents = {
        parent.parent
        for name in {path.rpartition("/")[0] for path in paths}
        for parent in PurePosixPath(name, "_").parents
        if parent.name.lower() in _IMAGE_WORDS
    }

    def is_mask(path: str) -> bool:
        # The directory `masks` beside `images` is unambiguous, and its files may be renamed or resized.
        is_beside_images = any(
            _MASK_WORD.search(parent.name) and parent.parent in image_parents for parent in PurePosixPath(path).parents
        )
        with contextlib.suppress(ImageDecodeError):
            has_image = is_beside_images or _has_paired_image(directory, path, paths_by_stem)
            return has_image and _has_few_levels(directory / path)
        return False

    masks = set()
    for group in groups.values():
        probes = group[:: max(1, len(group) // _PROBED_FILE_COUNT)]
        if 2 * sum(map(is_mask, probes)) > len(probes):
            masks.update(group)
    return masks


def _tokenize_stem(path: str) -> tuple[str, ...]:
    """Omits mask and image words, so that `mask_1.png` and `img_1.jpg` have the same tokens."""
    stem = _MASK_WORD.sub(" ", PurePosixPath(path).stem).lower()
    return tuple(token for token in re.findall(r"[^\W\d_]+|\d+", stem) if token not in _IMAGE_WORDS)


def _has_paired_image(directory: Path, path: str, paths_by_stem: dict[tuple[str, ...], list[str]]) -> bool:
    """Whether a file with fewer mask words has the same stem and size."""
    stem = _tokenize_stem(path)
    candidates = paths_by_stem[stem]
    if len(stem) > 1 and stem[-1].isalpha():  # A qualifier, as in `1_lesionMask.png`.
        candidates = candidates + paths_by_stem.get(stem[:-1], [])
    word_count = len(_MASK_WORD.findall(path))
    images = [other for other in candidates if len(_MASK_WORD.findall(other)) < word_count]
    # A directory of masks may have another resolution, but one of labels may hold documents.
    is_in_mask_directory = "mask" in path.rpartition("/")[0].lower()
    return any(
        is_in_mask_directory or decode_image(directory / image).shape == decode_image(directory / path).shape
        for image in images[:_PROBED_FILE_COUNT]
    )


def _has_few_levels(path: Path) -> bool:
    """Whether a few colors cover most pixels. The rest allows for JPEG artifacts and small regions."""
    red, green, blue = decode_image(path, 128).int() // 4
    counts = (red << 12 | green << 6 | blue).unique(return_counts=True)[1].sort(descending=True).values
    return bool(counts[:_MAX_LEVEL_COUNT].sum() >= _MIN_PIXEL_FRACTION * counts.sum())
