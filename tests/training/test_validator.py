import copy

import torch

import zoo
from tests.training.helpers import CPU, load_default_config
from zoo.data.dataset import Dataset
from zoo.data.eval_loader import ThreadedEvalLoader
from zoo.training.validator import Validator


class InMemoryEvalLoader:
    def __init__(self, loader):
        self.samples, self._batches = loader.samples, list(loader)

    def __iter__(self):
        return iter(self._batches)


def test_validator_accepts_any_eval_loader(color_dataset, trained):
    classifier, dataset, config = zoo.load(trained), Dataset(color_dataset), load_default_config("").train
    threaded = [ThreadedEvalLoader(dataset.load_split(name), classifier.preprocess, 48) for name in ("val", "train")]
    scores, models = [], []
    for loaders in (threaded, map(InMemoryEvalLoader, threaded)):
        models.append(copy.deepcopy(classifier.model).train())
        scores.append(Validator(config, *loaders, classifier.metadata, CPU).validate(models[-1], epoch=1))
    assert (scores[0], scores[0].top1) == (scores[1], 100)
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict(), atol=0, rtol=0)
    assert models[1].stem[0].norm.num_batches_tracked == 1
