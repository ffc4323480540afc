import torch
from torch import nn

from zoo.training.optim.muon import Muon


def test_muon_matches_torch_on_flattened_weights():
    weights = [nn.Parameter(torch.randn(shape)) for shape in [(24, 3, 3, 3), (32, 8, 1, 1), (32, 8, 1, 1)]]
    reference_weights = [nn.Parameter(weight.detach().flatten(1).clone()) for weight in weights]
    options = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
    optimizers = Muon(weights, **options, dtype=torch.float32), torch.optim.Muon(reference_weights, **options)
    for _ in range(3):
        for weight, reference_weight in zip(weights, reference_weights, strict=True):
            weight.grad = torch.randn_like(weight)
            reference_weight.grad = weight.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close([weight.flatten(1) for weight in weights], reference_weights, atol=0.01, rtol=0)
