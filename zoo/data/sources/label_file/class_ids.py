"""Resolves the integer labels of a label file to class names."""

import logging
import re
from pathlib import Path

from zoo.data.class_list import ClassMap, parse_class_list
from zoo.data.class_names import load_imagenet_classes
from zoo.data.scan import list_class_directory_names, list_files, list_subdirectories
from zoo.data.sources.label_file.index import LabelIndex
from zoo.data.sources.label_file.parser import IMAGE_SUFFIX_PATTERN, read_text
from zoo.data.split_names import parse_split_name
from zoo.errors import ZooError, format_truncated_list

logger = logging.getLogger(__name__)

_CLASS_LIST_FILE_NAME = re.compile(
    r"(?:classes|synsets|synset_words|labels|categories|names|(?:class|label)[ _-]?(?:list|names|map))\.txt|.*\.names",
    re.IGNORECASE,
)


def is_class_list(path: Path) -> bool:
    """`labels.txt` may instead list images and their labels."""
    if not _CLASS_LIST_FILE_NAME.fullmatch(path.name):
        return False
    text = path.read_bytes().decode(errors="replace")
    is_id_table = re.match(r"\W*(?:image|img|file|path)\w*[\s,;|]+(?:label|class)", text, re.IGNORECASE)
    return not is_id_table and not re.search(rf"{IMAGE_SUFFIX_PATTERN}\b", text, re.IGNORECASE)


def resolve_class_ids(labels: list[str], label_file: Path, index: LabelIndex) -> list[str]:
    """Return `labels` unchanged if the dataset defines no class ids: the integers are then the class names."""
    unique_labels = set(labels)
    class_map = _find_class_map(label_file, index, unique_labels)
    if class_map is None or unique_labels <= set(class_map.names_by_id.values()):
        return labels
    names_by_id, origin = class_map
    class_ids = {int(label) for label in unique_labels}
    class_map.require_ids(class_ids, label_file)
    all_class_ids = {int(entry.label) for entry in index.entries.values() if entry.label.isdecimal()}
    if min(names_by_id) == 0 and 0 not in all_class_ids:
        raise ZooError(
            f"{label_file} has no label 0, so its ids for the classes of {origin} could be 0-based or 1-based. "
            "Set data.classes to a file of `ID NAME` lines."
        )
    examples = format_truncated_list((f"{class_id}={names_by_id[class_id]}" for class_id in sorted(class_ids)), 3)
    logger.info("Mapping the class ids in %s to the classes of %s: %s.", label_file, origin, examples)
    return [names_by_id[int(label)] for label in labels]


def _find_class_map(label_file: Path, index: LabelIndex, labels: set[str]) -> ClassMap | None:
    root = index.layout.root
    for directory in (label_file.parent, root):
        paths = [path for path in list_files(directory, ("txt", "names")) if path != label_file and is_class_list(path)]
        class_maps = [ClassMap(names, str(path)) for path in paths if (names := parse_class_list(read_text(path)))]
        if any(other.names_by_id != class_maps[0].names_by_id for other in class_maps):
            raise ZooError(f"The class lists {format_truncated_list(paths)} differ. Set data.classes to one of them.")
        if class_maps:
            return class_maps[0]

    pairs = {
        (int(entry.label), directory_name)
        for image_path, entry in index.entries.items()
        if entry.label.isdecimal() and (directory_name := index.layout.get_class_directory(image_path))
    }
    if len(pairs) > 1:
        names_by_id = dict(pairs)
        is_one_to_one = len(pairs) == len(names_by_id) == len(set(names_by_id.values()))
        return ClassMap(names_by_id, "the listed images' directories") if is_one_to_one else None

    train_directory = next((path for path in list_subdirectories(root) if parse_split_name(path.name) == "train"), None)
    if train_directory and (class_names := list_class_directory_names(train_directory)):
        if labels <= set(class_names):
            return None
        # Only for WordNet ids is the sorted order a convention.
        if not set(class_names) <= load_imagenet_classes().keys():
            raise ZooError(
                f"{label_file} has integer labels, and no file states which class each one means. Set data.classes to "
                f"the names in id order, or to {train_directory} if the ids follow its sorted subdirectories."
            )
        return ClassMap(dict(enumerate(class_names)), f"{train_directory} (in sorted order)")

    if "ILSVRC2012_val_" in next(iter(index.entries)):
        return ClassMap(dict(enumerate(load_imagenet_classes())), "ImageNet (in WordNet id order)")
    return None
