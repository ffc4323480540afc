import torch

import zoo
from tests.training.helpers import CPU
from zoo.training.precise_bn import reestimate_batch_norm


def test_reestimation_discards_previous_statistics():
    model = CPU.move_model(zoo.create_model("shufflenet_v2", 3, width=0.5))
    images = (torch.randn(8, 3, 32, 32) + 3).contiguous(memory_format=torch.channels_last)
    model(images * 100)
    reestimate_batch_norm(model, images.split(4), CPU)
    stem = model.stem[0]
    torch.testing.assert_close(stem.norm.running_mean, stem.conv(images).mean((0, 2, 3)))
