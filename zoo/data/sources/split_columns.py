"""Recognizes the columns of a table that assign its rows to splits."""

import re
from collections.abc import Collection, Sequence

from zoo.data.split_names import parse_split_name

_SPLIT_HEADERS = (
    "split",
    "splits",
    "datasplit",
    "datasetsplit",
    "splitname",
    "partition",
    "traintest",
    "traintestsplit",
)
# These may have another meaning, such as the `usage` of a product, so their values decide.
_POSSIBLE_SPLIT_HEADERS = ("usage", "set", "subset", "phase", "stage", "mode", "dataset", "fold", "datatype")
_TRAIN_ABBREVIATIONS = {"tr", "trn"}
_FLAGS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "y", "t"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "n", "f"), False),
}
_FLAG_HEADER = re.compile(
    r"(?P<negation>(?:is)?(?:not|non|no|(?:exclude|omit)(?:d|ted)?(?:from)?|skip))?"
    r"(?:is|used?|included?)?(?:in(?!valid(?!ation))|for|as)?(?P<name>.+?)(?:set|split|image|sample|row|data|flag|only)*"
)
_HOLDOUT_NAMES = ("holdout", "heldout")
# These also describe an image's quality or review status.
_AMBIGUOUS_FLAG_HEADERS = ("valid", "isvalid", "validflag", "validimage", "isvalidimage", "validate", "validdata")


def is_split_column(header: str, values: Collection[str], can_be_label: bool = False) -> bool:
    """`header` is normalized, and `values` are the distinct non-empty fields.

    One unknown value must not hide a split column, since its test rows would be trained on. If `can_be_label`, the
    column may instead hold classes, of which one is `train`.
    """
    if header in _SPLIT_HEADERS:
        return True
    if _get_flag_split(header):
        flag_count = sum(value.lower() in _FLAGS for value in values)
        # A column named just `test` may hold a result, such as `positive`.
        is_binary_flag = 0 < len(values) <= 2 and not parse_split_name(header) and not can_be_label
        if header.startswith("is") or is_binary_flag or 2 * flag_count > len(values):
            return True
    splits = {parse_split_name(value) for value in values}
    if header in _POSSIBLE_SPLIT_HEADERS:
        return bool(splits - {None}) or not _TRAIN_ABBREVIATIONS.isdisjoint(map(str.lower, values))
    if len(splits - {None}) > 1 or (splits and None not in splits):
        return len(values) <= 8
    return "train" in splits and len(values) <= 3 and not can_be_label


def find_ambiguous_flag(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> int | None:
    """Return the index of a split column that may have another meaning. `rows` has the fields of the split columns."""
    for index, header in enumerate(headers):
        if not (match := _FLAG_HEADER.fullmatch(header)) or not _get_flag_split(header):
            continue
        if match["negation"]:  # The rows may be held out or discarded.
            return index
        if header in _AMBIGUOUS_FLAG_HEADERS and "train" not in map(_get_flag_split, headers):
            # fastai's `is_valid` marks a minority of the rows, and a quality flag marks the majority.
            true_count = sum(_FLAGS.get(row[index].lower(), False) for row in rows)
            if header != "isvalid" or 2 * true_count > len(rows):
                return index
    return None


def parse_split_fields(headers: Sequence[str], fields: Sequence[str]) -> str:
    """Return the split that a row's split columns select. Raises `ValueError` with the reason if there is none."""
    selected, denied = set[str](), set[str]()
    for header, field in zip(headers, fields, strict=True):
        if (flag_split := _get_flag_split(header)) and not parse_split_name(field):
            if field.lower() not in _FLAGS:
                raise ValueError(f"expected true or false in the column that marks {flag_split} rows, got {field!r}")
            (selected if _FLAGS[field.lower()] else denied).add(flag_split)
        elif split := parse_split_name(field):
            selected.add(split)
        else:
            raise ValueError(f"expected train, val or test as the split, got {field!r}")
    # A row that only `is_train` rejects is a test row.
    candidates = selected or {next((split for split in ("train", "test", "val") if split not in denied), "")}
    if len(candidates) > 1 or "" in candidates:
        raise ValueError(f"expected the split columns to select one split, got {', '.join(fields)}")
    return candidates.pop()


def _get_flag_split(header: str) -> str | None:
    """The split that a column such as `is_test`, `holdout` or `use_for_training` marks."""
    if not (match := _FLAG_HEADER.fullmatch(header)):
        return None
    return "test" if match["name"] in _HOLDOUT_NAMES else parse_split_name(match["name"])
