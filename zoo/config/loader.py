"""Resolves a config's `extends` chain, applies the overrides and validates the result."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from zoo.config.parsing import COMMAND_LINE_ORIGIN, Overrides, Setting, parse_overrides, read_settings
from zoo.config.schema import Config, DatasetOptions, DatasetQuery, ModelConfig, ModelQuery, Section
from zoo.errors import ZooError, format_suggestion
from zoo.limits import MAX_CONFIG_DEPTH
from zoo.models import create_model

_DEFAULT_MODEL = "shufflenet_v2"
# A wheel contains configs/ inside this package; a checkout has it at the repository root.
_PACKAGED_DIRECTORY = Path(__file__).parent / "shipped"
_SHIPPED_DIRECTORY = _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[2] / "configs"


def list_shipped_configs() -> list[str]:
    return sorted(
        path.relative_to(_SHIPPED_DIRECTORY).with_suffix("").as_posix() for path in _SHIPPED_DIRECTORY.rglob("*.yaml")
    )


def load_config(file_or_name: str | Path, overrides: Overrides = ()) -> Config:
    """Merge `default`, the configs that `file_or_name` extends, that config and `overrides`, in this order.

    `overrides` is a mapping such as `{"train.epochs": 5}`, or strings such as `["train.epochs=5"]`.
    """
    layers = [
        read_settings(_SHIPPED_DIRECTORY / "default.yaml"),
        *_read_extends_chain(_find_config(str(file_or_name), Path()), visited=()),
        parse_overrides(overrides),
    ]
    settings: dict[str, Setting] = {}
    for layer in layers:
        settings |= _filter_known_keys(Config, layer)
    config = _validate_settings(Config, settings)
    _check_combinations(config, settings)
    if not config.model.name and not config.model.pretrained:
        config = config.model_copy(update={"model": config.model.model_copy(update={"name": _DEFAULT_MODEL})})
    _check_model(config.model, settings)
    return config


def parse_model_options(arguments: Iterable[str]) -> ModelQuery:
    return _validate_settings(ModelQuery, _filter_known_keys(ModelQuery, parse_overrides(arguments)))


def parse_dataset_options(overrides: Overrides) -> DatasetOptions:
    return _validate_settings(DatasetQuery, _filter_known_keys(DatasetQuery, parse_overrides(overrides))).data


def _find_config(reference: str, base_directory: Path) -> Path:
    path = base_directory / Path(reference).expanduser()
    if path.is_file():
        return path
    if reference in list_shipped_configs():
        return _SHIPPED_DIRECTORY / f"{reference}.yaml"
    if (with_suffix := Path(f"{path}.yaml")).is_file():
        return with_suffix
    raise ZooError(
        f"'{reference}' is neither a file nor a shipped config. {format_suggestion(reference, list_shipped_configs())}"
    )


def _read_extends_chain(path: Path, visited: tuple[Path, ...]) -> list[dict[str, Setting]]:
    """The settings of `path`, after those of everything that it extends."""
    if path.resolve() in visited:
        cycle = " → ".join(map(str, (*visited, path.resolve())))
        raise ZooError(f"These configs extend each other in a cycle: {cycle}. Remove one 'extends'.")
    if len(visited) > MAX_CONFIG_DEPTH:
        raise ZooError(f"{visited[0]} exceeds the limit of {MAX_CONFIG_DEPTH} levels of 'extends'.")
    settings = read_settings(path)
    parent = settings.pop("extends", None)
    if parent is None:
        return [settings]
    if not isinstance(parent.value, str):
        raise ZooError(f"{parent.origin}: 'extends' takes one file or config name.")
    try:
        parent_path = _find_config(parent.value, path.parent)
    except ZooError as error:
        raise ZooError(f"{parent.origin}: extends: {error}") from None
    return [*_read_extends_chain(parent_path, (*visited, path.resolve())), settings]


def _list_keys(schema: type[Section]) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        section = field.annotation
        is_section = isinstance(section, type) and issubclass(section, Section)
        keys += [f"{name}.{key}" for key in section.model_fields] if section and is_section else [name]
    return keys


def _filter_known_keys(schema: type[Section], settings: dict[str, Setting]) -> dict[str, Setting]:
    """Return `settings` without empty sections. Raises on an unknown key."""
    keys = _list_keys(schema)
    for key, setting in settings.items():
        if key in keys:
            continue
        if key not in schema.model_fields:
            same_name_keys = [valid for valid in keys if valid.split(".")[-1] == key.split(".")[-1]]
            hint = (
                f"Did you mean '{same_name_keys[0]}'?"
                if len(same_name_keys) == 1
                else format_suggestion(key, [*keys, "extends"])
            )
            raise ZooError(f"{setting.origin}: unknown key '{key}'. {hint}")
        if setting.value is not None:
            raise ZooError(f"{setting.origin}: '{key}' is a section. {_format_section_hint(setting, keys)}")
    return {key: setting for key, setting in settings.items() if key in keys}


def _format_section_hint(setting: Setting, keys: list[str]) -> str:
    """For a value that is assigned to a section, as in `model=channelnet_v1`."""
    section_keys = [key for key in keys if key.startswith(f"{setting.key}.")]
    example = next((key for key in section_keys if key.endswith((".name", ".root"))), section_keys[0])
    if setting.origin == COMMAND_LINE_ORIGIN:
        return f"Set one of its keys, such as {example}={setting.value}."
    lacks_space = ":" in str(setting.value)  # `name:x` on the next line is a scalar, not a mapping.
    return f"Set one of its keys, such as '{example}'{', with a space after the colon' if lacks_space else ''}."


def _validate_settings[Schema: Section](schema: type[Schema], settings: dict[str, Setting]) -> Schema:
    nested: dict[str, Any] = {}
    for key, setting in settings.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = setting.value
    try:
        return schema.model_validate(nested)
    except ValidationError as error:
        detail = error.errors()[0]
        setting = settings[".".join(part for part in detail["loc"] if isinstance(part, str))]
        actual = "empty" if setting.value is None else repr(setting.value)
        expected = "should be a list, such as [30, 60]" if detail["type"] == "tuple_type" else detail["msg"]
        raise ZooError(f"{setting.origin}: {setting.key} is {actual}, but {expected.removeprefix('Input ')}.") from None


def _check_combinations(config: Config, settings: dict[str, Setting]) -> None:
    train, optim = config.train, config.optim
    batch_size = train.batch_size or 64  # The smallest automatic batch size.
    violations = {
        "model.freeze": config.model.freeze and not config.model.pretrained and "requires model.pretrained",
        "train.accumulation": batch_size < 2 * train.accumulation
        and f"is {train.accumulation}, which requires train.batch_size >= {2 * train.accumulation}, got {batch_size}",
        "optim.schedule": optim.schedule == "step"
        and not optim.milestones
        and "is 'step', which requires optim.milestones",
        "optim.milestones": optim.milestones
        and optim.schedule != "step"
        and "requires optim.schedule=step, or must be []",
        "optim.lr_batch_size": optim.lr is None and optim.lr_batch_size and "requires optim.lr",
        "optim.nesterov": optim.nesterov
        and not (optim.name == "sgd" and optim.momentum)
        and "requires optim.name=sgd and optim.momentum > 0",
    }
    for key, violation in violations.items():
        if violation:
            raise ZooError(f"{settings[key].origin}: {key} {violation}.")


def _check_model(model: ModelConfig, settings: dict[str, Setting]) -> None:
    """The models validate their own options. Adding one option at a time identifies the invalid line."""
    if model.name is None:
        return  # The pretrained weights determine the model.
    options: dict[str, Any] = {}
    for key, value in (("name", None), *model.get_options().items()):
        options |= {} if value is None else {key: value}
        try:
            with torch.random.fork_rng(devices=[]):
                create_model(model.name, 2, **options)
        except ZooError as error:
            raise ZooError(f"{settings[f'model.{key}'].origin}: model.{key}: {error}") from None
