import pytest
from torch import nn

from zoo.training.ema import ModelEma


def test_ema_warms_up_to_its_decay():
    model = nn.Linear(1, 1)
    nn.init.zeros_(model.weight)
    ema = ModelEma(model, decay=0.99)
    nn.init.ones_(model.weight)
    ema.set_step(0)
    ema.update()
    assert ema.copy_model().weight.item() == pytest.approx(0.9)
    ema.set_step(10_000)
    ema.update()
    assert ema.copy_model().weight.item() == pytest.approx(0.901)
