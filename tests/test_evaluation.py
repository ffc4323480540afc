"""`zoo.evaluate`."""

import pytest

import zoo


def test_evaluate_matches_the_cli(cli, color_dataset, trained):
    evaluation = zoo.evaluate(trained, color_dataset)
    assert (evaluation.top1, evaluation.subset) == (100, "the val split")
    assert evaluation.summarize().model_dump() == cli("eval", trained, "--data", color_dataset, "--json").json
    assert "top-1 100.00%" in repr(evaluation)


def test_evaluate_accepts_a_loaded_classifier_and_a_split(color_dataset, trained):
    evaluation = zoo.evaluate(zoo.load(trained), color_dataset, split="train", batch_size=5)
    assert (len(evaluation.samples), evaluation.correct.all()) == (48, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_size": 0}, "batch_size must be at least 1"), ({"split": "test"}, "test"), ({"device": "tpu"}, "tpu")],
)
def test_evaluate_rejects_invalid_options(color_dataset, trained, options, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.evaluate(trained, color_dataset, **options)
