"""Writes the shipped checkpoints' training record: python -m scripts.write_shipped_record FLOWERS"""

import sys

from zoo.data.dataset import Dataset
from zoo.data.training_split import create_training_split
from zoo.weights.references import SHIPPED_RECORD_PATH


def main() -> None:
    record = create_training_split(Dataset(sys.argv[1])).trained_on
    assert record
    SHIPPED_RECORD_PATH.write_text(record.model_dump_json() + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
