"""Class lists, which give integer labels their names."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from zoo.data.class_names import load_imagenet_classes
from zoo.data.samples import Samples
from zoo.data.scan import list_class_directory_names
from zoo.errors import ZooError

_HEADER_LINE = re.compile(r"(?:(?:id|index|class|label|name)(?:e?s)?[\W_]*)+", re.IGNORECASE)


class ClassMap(NamedTuple):
    names_by_id: dict[int, str]
    origin: str
    """For messages."""

    def require_ids(self, class_ids: Collection[int], source: object) -> None:
        if unknown_ids := set(class_ids) - self.names_by_id.keys():
            raise ZooError(
                f"{source} has the label {min(unknown_ids)}, but the classes of {self.origin} are numbered "
                f"{min(self.names_by_id)} to {max(self.names_by_id)}. Set data.classes to a file of `ID NAME` lines."
            )


def parse_class_list(text: str) -> dict[int, str]:
    """Each line is a name, whose id is its 0-based position, or each line is `id name`, or each is `name id`."""
    lines = [stripped for line in text.splitlines() if (stripped := line.strip().strip(",;"))]
    if lines and _HEADER_LINE.fullmatch(lines[0]):
        lines = lines[1:]
    for pattern in (r"(?P<id>[0-9]+)[\s,:;]+(?P<name>\S.*)", r"(?P<name>.*?\S)[\s,:;]+(?P<id>[0-9]+)"):
        names_by_id = {int(match["id"]): match["name"] for line in lines if (match := re.fullmatch(pattern, line))}
        # In `stage 1` and `stage 2`, the numbers are part of the names.
        has_ids = len(set(names_by_id.values())) == len(lines) and (pattern.startswith("(?P<id>") or 0 in names_by_id)
        if has_ids:
            return {class_id: name.strip('"') for class_id, name in names_by_id.items()}
    # ImageNet's lists have lines such as `n01440764 tench, Tinca tinca`.
    return dict(enumerate(line[:9] if line[:9] in load_imagenet_classes() else line.strip('"') for line in lines))


def apply_class_list(samples: Samples, classes: str | tuple[str, ...]) -> Samples:
    """Name integer labels by `data.classes`. Other labels are already names."""
    class_map = ClassMap(_load_configured_classes(classes), "data.classes")
    if not all(map(str.isdecimal, samples.classes)) or set(samples.classes) <= set(class_map.names_by_id.values()):
        return samples
    class_ids = [int(name) for name in samples.classes]
    class_map.require_ids(class_ids, f"The split of {samples.get_location(0)}")
    named = Samples.from_class_names(samples.store, [class_map.names_by_id[class_id] for class_id in class_ids])
    return replace(samples, labels=named.labels[samples.labels], classes=named.classes)


def _load_configured_classes(classes: str | tuple[str, ...]) -> dict[int, str]:
    if isinstance(classes, tuple):
        return dict(enumerate(classes))
    path = Path(classes).expanduser()
    try:
        if path.is_dir():
            names_by_id = dict(enumerate(list_class_directory_names(path)))
        else:
            names_by_id = parse_class_list(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError):
        names_by_id = {}
    if not names_by_id:
        raise ZooError(
            "data.classes must be a list such as [cat,dog], a UTF-8 file with one name per line, or a directory of "
            f"class directories, got '{classes}'."
        )
    return names_by_id
