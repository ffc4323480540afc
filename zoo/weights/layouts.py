"""Each publisher's state dict layout, and loading such a state dict into a zoo network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor

from zoo.blocks import ConvBlock, ShuffleUnitV1, channel_shuffle
from zoo.errors import ZooError, format_truncated_list
from zoo.models import Network
from zoo.models.shufflenet_v1 import UNITS_PER_STAGE

_UNITS = [(stage, unit) for stage, count in enumerate(UNITS_PER_STAGE) for unit in range(count)]


@dataclass(frozen=True)
class StateDictLayout:
    iterate_blocks: Callable[[], Iterator[tuple[str, str]]]
    """Yields the publisher's convolution and BatchNorm names for each ConvBlock, in module order."""
    head: str
    shuffles_after_depthwise: bool = False


def _iterate_torchvision_blocks() -> Iterator[tuple[str, str]]:
    yield "conv1.0", "conv1.1"
    for stage, unit in _UNITS:
        shortcut = [("branch1", 0), ("branch1", 2)] if unit == 0 else []
        for branch, index in (*shortcut, ("branch2", 0), ("branch2", 3), ("branch2", 5)):
            prefix = f"stage{stage + 2}.{unit}.{branch}"
            yield f"{prefix}.{index}", f"{prefix}.{index + 1}"
    yield "conv5.0", "conv5.1"


def _iterate_pytorchcv_blocks() -> Iterator[tuple[str, str]]:
    yield "features.init_block.conv", "features.init_block.bn"
    for stage, unit in _UNITS:
        for position, role in enumerate(("compress", "dw", "expand"), 1):
            prefix = f"features.stage{stage + 1}.unit{unit + 1}.{role}"
            yield f"{prefix}_conv{position}", f"{prefix}_bn{position}"


def _iterate_mmpretrain_blocks() -> Iterator[tuple[str, str]]:
    roles = "g_conv_1x1_compress", "depthwise_conv3x3_bn", "g_conv_1x1_expand"
    for block in ("conv1", *(f"layers.{stage}.{unit}.{role}" for stage, unit in _UNITS for role in roles)):
        yield f"backbone.{block}.conv", f"backbone.{block}.bn"


LAYOUTS = {
    "torchvision": StateDictLayout(_iterate_torchvision_blocks, "fc"),
    "pytorchcv": StateDictLayout(_iterate_pytorchcv_blocks, "output"),
    "mmpretrain": StateDictLayout(_iterate_mmpretrain_blocks, "head.fc", shuffles_after_depthwise=True),
}


def load_external_state_dict(model: Network, tensors: dict[str, Tensor], layout: StateDictLayout) -> None:
    """Load strictly: every key and shape must match, since a partial conversion would give wrong logits silently."""
    blocks = [name for name, layer in model.named_modules() if isinstance(layer, ConvBlock)]
    external_names = {"head.linear": layout.head}
    for block, (conv, norm) in zip(blocks, layout.iterate_blocks(), strict=True):
        external_names |= {f"{block}.conv": conv, f"{block}.norm": norm}

    # Files from before torch 0.4.1 lack BatchNorm's step counter, which does not affect the output.
    tensors, state_dict = (_drop_batch_counters(state) for state in (tensors, model.state_dict()))
    targets = {
        f"{external_names[name.rpartition('.')[0]]}.{name.rpartition('.')[2]}": state_dict[name] for name in state_dict
    }
    for problem, names in (
        ("missing keys:", [name for name in targets if name not in tensors]),
        ("unexpected keys:", [name for name in tensors if name not in targets]),
        (
            "mismatched shapes:",
            [name for name in targets if name in tensors and tensors[name].shape != targets[name].shape],
        ),
    ):
        if names:
            raise ZooError(f"{problem} {format_truncated_list(names, 3)}")
    for name, target in targets.items():
        target.copy_(tensors[name])
    if layout.shuffles_after_depthwise:
        _move_shuffles_before_depthwise(model)


def _drop_batch_counters(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.endswith("num_batches_tracked")}


def _move_shuffles_before_depthwise(model: Network) -> None:
    """A depthwise block followed by a shuffle equals the shuffle followed by that block with its channels shuffled."""
    for unit in model.modules():
        if isinstance(unit, ShuffleUnitV1):
            for tensor in _drop_batch_counters(unit.depthwise.state_dict()).values():
                shuffled = channel_shuffle(tensor.reshape(1, len(tensor), -1, 1), unit.shuffle.groups)
                tensor.copy_(shuffled.reshape(tensor.shape))
