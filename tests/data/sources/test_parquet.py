"""Parquet files of image bytes and labels."""

import json
import pickle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.datasets import COLORS, write_image
from zoo.data.dataset import Dataset


def write_parquet(path, colors, names=None):
    images = [
        write_image(f"images/{Path(path).stem}/{index}.png", color).read_bytes() for index, color in enumerate(colors)
    ]
    if names:
        table = pa.table({"image": [{"bytes": b, "path": None} for b in images], "label": [*map(names.index, colors)]})
        features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    else:
        table = pa.table({"img": images, "label": colors})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)


def test_reads_hugging_face_shards(cli, score):
    for shard in ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"):
        write_parquet(f"hub/data/{shard}.parquet", [*COLORS, "red"], names=["red", "green", "unused", "blue"])
    assert score("hub") == score("hub/data") == (4, 100)
    assert "8 train and 4 val" in cli.train("hub", "data.workers=2").err
    samples = Dataset("hub").load_split("train")
    assert samples.read_bytes(7) == pickle.loads(pickle.dumps(samples)).read_bytes(7)


def test_changed_file_is_reread_and_invalid_file_is_rejected(cli, score, trained):
    write_parquet("one.parquet", ["red", "blue"])
    assert score("one.parquet") == (2, 100)
    write_parquet("one.parquet", ["blue", "green"])
    assert score("one.parquet") == (2, 100)
    pq.write_table(pa.table({"image": [b""], "label": [-1]}), "one.parquet")
    assert "the label is -1" in cli.error("eval", trained, "--data", "one.parquet")
    Path("one.parquet").write_text("no")
    assert "not a readable Parquet file" in cli.error("eval", trained, "--data", "one.parquet")


def test_missing_shard_is_an_error(cli, score, trained):
    write_parquet("hub/val-00000-of-00002.parquet", ["red", "blue"])
    assert "the name requires 2" in cli.error("eval", trained, "--data", "hub")
    assert score("hub/val-00000-of-00002.parquet") == (2, 100)
