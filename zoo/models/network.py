"""The network class, and the helpers that the families share."""

from collections.abc import Collection, Iterable

from torch import Tensor, nn

from zoo.blocks import ConvBlock, MaxPool
from zoo.errors import ZooError, format_truncated_list

MAX_WIDTH = 8.0


class Network(nn.Module):
    """A stem, stages that each begin by halving the resolution, and a head."""

    def __init__(self, stem: nn.Module, stages: Iterable[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.Sequential(*stages)
        self.head = head

    def features(self, x: Tensor) -> Tensor:
        return self.stages(self.stem(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def split_stem_stride(stem_stride: int) -> tuple[int, int]:
    """The strides of a stem's two downsampling steps, whose product is `stem_stride`."""
    require_one_of("stem_stride", stem_stride, (1, 2, 4))
    return min(stem_stride, 2), max(stem_stride // 2, 1)


def build_shufflenet_stem(channels: int, stem_stride: int) -> nn.Sequential:
    conv_stride, pool_stride = split_stem_stride(stem_stride)
    stem = nn.Sequential(ConvBlock.stem(channels, conv_stride, "relu"))
    return stem.append(MaxPool()) if pool_stride == 2 else stem


def scale_channels(channels: int, width: float, multiple: int) -> int:
    """`channels` × `width`, to the nearest multiple (ties round up), and at least one."""
    if not 0 < width <= MAX_WIDTH:
        raise ZooError(f"width must be above 0 and at most {MAX_WIDTH:g}, not {width}.")
    return max(1, int(channels * width / multiple + 0.5)) * multiple


def require_one_of(option: str, value: object, valid: Collection[object]) -> None:
    if value not in valid:
        raise ZooError(f"{option} must be one of {format_truncated_list(valid)}, not {value}.")
