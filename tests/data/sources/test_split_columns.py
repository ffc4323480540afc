import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets import count_split_samples, write_image, write_lines


def write_table(header, fields):
    for index in range(len(fields)):
        write_image(f"images/{index}.png", size=(2, 2))
    rows = [f"images/{index}.png,{'ab'[index % 2]},{field}" for index, field in enumerate(fields)]
    write_lines("labels.csv", [f"path,label,{header}", *rows])


@pytest.mark.parametrize(
    ("header", "fields", "expected"),
    [
        ("is_test", ["0", "False", "TRUE"], {"train": 2, "test": 1}),
        ("is_train", ["1", "1", "0"], {"train": 2, "test": 1}),
        ("is_training_image", ["yes", "yes", "no"], {"train": 2, "test": 1}),
        ("is_val,is_test", ["0,0", "1,0", "0,1"], {"train": 1, "val": 1, "test": 1}),
        *[
            (header, ["0", "0", "1"], {"train": 2, "test": 1})
            for header in ("is_holdout", "holdout", "held_out", "in_test", "test_flag", "is_test_set")
        ],
        ("use_for_training", ["1", "1", "0"], {"train": 2, "test": 1}),
        ("is_valid", ["False", "False", "True"], {"train": 2, "val": 1}),
        ("train,valid", ["1,0", "1,0", "0,1"], {"train": 2, "val": 1}),
        ("holdout", ["train", "train", "test"], {"train": 2, "test": 1}),
        ("invalid,latest,test_result", ["0,0,0", "0,0,0", "1,1,1"], {"all": 3}),
        ("Usage", ["Training", "PublicTest", "PrivateTest"], {"train": 1, "val": 1, "test": 1}),
        ("usage", ["Casual", "Sports", "Casual"], {"all": 3}),
    ],
)
def test_split_columns_are_used(header, fields, expected):
    write_table(header, fields)
    assert count_split_samples("labels.csv") == expected


@pytest.mark.parametrize(
    ("header", "fields", "line_number"),
    [
        ("group", ["train", "test", "tset"], 4),
        ("group", ["train", "holdout"], 3),
        ("subset", ["holdout"] * 40 + ["train"], 2),
        ("holdout", ["x", ""], 2),
        ("set", ["tr", "te"], 2),
        ("is_test", ["0", "maybe"], 3),
        ("holdout", ["0", "1", "maybe"], 4),
        ("is_val,is_test", ["0,0", "1,1"], 3),
    ],
)
def test_unknown_split_value_names_its_row(cli, header, fields, line_number):
    write_table(header, fields)
    assert f"labels.csv:{line_number}: expected" in cli.train_error("labels.csv")


@pytest.mark.parametrize("header", ["valid", "is_valid", "exclude_from_training"])
def test_ambiguous_flag_names_its_column(cli, header):
    write_table(header, ["True", "True", "False"])
    assert f"the column '{header}' may or may not assign splits" in cli.train_error("labels.csv")


def test_parquet_split_column_is_not_ignored(cli):
    pq.write_table(pa.table({"image": [b"", b""], "label": ["a", "b"], "is_test": [True, False]}), "data.parquet")
    assert "'is_test' column" in cli.train_error("data.parquet")
