"""The keys of a config and their valid values. configs/default.yaml holds the defaults and explains them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from zoo.errors import redact_credentials
from zoo.limits import MAX_EPOCHS, MAX_IMAGE_SIZE, MIN_IMAGE_SIZE

Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
FractionAboveZero = Annotated[float, Field(gt=0, le=1)]
ImageSize = Annotated[int, Field(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)]
EpochCount = Annotated[int, Field(gt=0, le=MAX_EPOCHS)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelOptions(Section):
    """None leaves an option at the model's own default."""

    width: PositiveFloat | None = None
    groups: PositiveInt | None = None
    shuffle: bool | None = None
    shortcut_first: bool | None = None
    stem_stride: PositiveInt | None = None

    def get_options(self) -> dict[str, Any]:
        return self.model_dump(include=set(ModelOptions.model_fields), exclude_none=True)


class ModelConfig(ModelOptions):
    name: str | None
    pretrained: Annotated[str, Field(min_length=1)] | None
    freeze: Annotated[int, Field(ge=0, le=4)]


class ModelQuery(ModelOptions):
    """The options of `zoo info`."""

    num_classes: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    image_size: ImageSize = 224


class DatasetOptions(Section):
    """How a dataset is read. Every command that reads one accepts these."""

    classes: Annotated[str, Field(min_length=1)] | tuple[str, ...] | None = None
    group_column: Annotated[str, Field(min_length=1)] | None = None
    bit_depth: Annotated[int, Field(ge=8, le=16)] | None = None

    def with_default_bit_depth(self, *bit_depths: int | None) -> Self:
        """Return a copy whose null `bit_depth` is the first of `bit_depths` that is set."""
        return self.model_copy(update={"bit_depth": next(filter(None, (self.bit_depth, *bit_depths)), None)})


class DatasetQuery(Section):
    """The overrides of `zoo eval` and `zoo export`."""

    data: DatasetOptions = DatasetOptions()


class DataConfig(DatasetOptions):
    root: Annotated[str, Field(min_length=1)] | None
    image_size: ImageSize | None
    resize_mode: Literal["crop", "pad", "stretch"] | None
    crop_fraction: Annotated[float, Field(ge=0.25, le=1)] | None
    interpolation: Literal["bilinear", "bicubic"] | None
    val_fraction: Annotated[float, Field(gt=0, le=0.5)]
    split_seed: Seed
    balanced: bool
    cache: bool | None
    cache_side: ImageSize | None
    workers: Annotated[int, Field(ge=0, le=256)] | None


class AugmentConfig(Section):
    min_crop_area: FractionAboveZero
    flip: bool
    color_jitter: Fraction
    lighting: Fraction
    trivial_augment: bool
    erasing: Fraction
    mixup: NonNegativeFloat
    cutmix: NonNegativeFloat
    repeats: Annotated[int, Field(ge=1, le=64)]


class TrainConfig(Section):
    epochs: EpochCount
    batch_size: Annotated[int, Field(ge=2)] | None
    accumulation: PositiveInt
    label_smoothing: FractionBelowOne
    image_size: ImageSize | None
    start_scale: FractionAboveZero
    smallest_size: ImageSize
    grow_until: FractionBelowOne
    ema_decay: FractionBelowOne
    bn_images: NonNegativeInt
    eval_every: PositiveInt
    patience: PositiveInt | None
    save_minutes: NonNegativeFloat
    fused: bool | None
    compile: bool | None


class OptimConfig(Section):
    name: Literal["sgd", "adamw", "muon"]
    lr: PositiveFloat | None
    lr_batch_size: PositiveInt | None
    weight_decay: NonNegativeFloat | None
    decay_depthwise: bool
    momentum: FractionBelowOne
    nesterov: bool
    schedule: Literal["linear", "cosine", "step"]
    warmup_epochs: NonNegativeFloat
    milestones: tuple[PositiveFloat, ...]


class DistilConfig(Section):
    teacher: Annotated[str, Field(min_length=1)] | None
    weight: FractionAboveZero
    temperature: PositiveFloat
    image_size: ImageSize | None
    adapt_epochs: EpochCount
    adapt_lr: PositiveFloat


class Config(Section):
    seed: Seed
    device: str
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    model: ModelConfig
    data: DataConfig
    augment: AugmentConfig
    train: TrainConfig
    optim: OptimConfig
    distil: DistilConfig

    @property
    def train_image_size(self) -> int:
        """The image size at the end of progressive resizing."""
        image_size = self.train.image_size or self.data.image_size
        assert image_size is not None, "resolve_config replaces a null data.image_size"
        return image_size

    def flatten(self) -> dict[str, Any]:
        """Return the settings as JSON values, under the dotted keys that overrides use."""
        settings: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            settings |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
        return settings

    def without_credentials(self) -> "Config":
        """Return a copy to store, whose URLs have no user info or signature."""
        pretrained, teacher = (url and redact_credentials(url) for url in (self.model.pretrained, self.distil.teacher))
        sections = {
            "model": self.model.model_copy(update={"pretrained": pretrained}),
            "distil": self.distil.model_copy(update={"teacher": teacher}),
        }
        return self.model_copy(update=sections)

    def with_data(self, **changes: object) -> "Config":
        """Return a copy with keys of the data section replaced. A value of None leaves its key unchanged."""
        changes = {key: value for key, value in changes.items() if value is not None}
        return self.model_copy(update={"data": self.data.model_copy(update=changes)})
