import pytest

import zoo
from tests.training.helpers import CPU, load_default_config
from zoo.config import load_config
from zoo.training.optim.factory import create_optimizers


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_each_parameter_has_one_optimizer_and_norms_and_biases_do_not_decay(name):
    model = zoo.create_model("channelnet_v2", 3, width=0.25)
    optimizers = create_optimizers(model, load_default_config(f"optim.name={name}").optim, 0.1, CPU)
    decays = [(p, group["weight_decay"]) for opt in optimizers for group in opt.param_groups for p in group["params"]]
    assert sorted(id(p) for p, _ in decays) == sorted(map(id, model.parameters()))
    assert all((decay > 0) == (p.dim() > 1) for p, decay in decays)


def test_channelnet_recipe_decays_only_dense_and_grouped_kernels():
    model = zoo.create_model("channelnet_v3", 3, width=0.25)
    (optimizer,) = create_optimizers(model, load_config("imagenet/channelnet_v3").optim, 0.1, CPU)
    decayed = {id(p) for group in optimizer.param_groups for p in group["params"] if group["weight_decay"]}
    assert decayed == {id(p) for p in model.parameters() if p.dim() == 4 and p.shape[1] > 1}
