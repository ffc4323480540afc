"""YAML files and KEY=VALUE arguments as flat settings that record their origin.

Values stay strings until the schema validates them. YAML's implicit typing would make `1e-3` a string, `010` eight
and a directory named `no` a boolean.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from zoo.errors import ZooError
from zoo.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, MAX_CONFIG_NODE_COUNT

COMMAND_LINE_ORIGIN = "command line"
_NULLS = ("", "~", "null", "Null", "NULL", "None")

type Overrides = Mapping[str, object] | Iterable[str]
"""Dotted keys with Python values, or KEY=VALUE strings."""


@dataclass(frozen=True)
class Setting:
    key: str
    value: str | list[str] | None
    origin: str


def read_settings(path: Path) -> dict[str, Setting]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise ZooError(f"{path} exceeds the limit of {MAX_CONFIG_BYTES:,} bytes for a config.")
    try:
        _check_expanded_size(content := path.read_bytes(), path)
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ZooError(f"{path} is not valid YAML in UTF-8: {_format_yaml_error(error)}") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise ZooError(f"{path} must contain `key: value` lines, with a space after each colon.")
    return _index_by_key(_flatten_mapping(root, path, prefix=""))


def _check_expanded_size(content: bytes, path: Path) -> None:
    """Enforce the limits on the event stream, which needs no recursion and expands no alias."""
    node_count = character_count = 0
    sizes_by_anchor: dict[str | None, tuple[int, int]] = {}
    open_nodes: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in open_nodes):
                raise ZooError(f"{path} is nested too deeply: the alias *{event.anchor} is inside its own anchor.")
            nodes, characters = sizes_by_anchor.get(event.anchor, (0, 0))
            node_count, character_count = node_count + nodes, character_count + characters
        elif isinstance(event, yaml.NodeEvent):
            open_nodes.append((event.anchor, node_count, character_count))
            node_count, character_count = node_count + 1, character_count + len(getattr(event, "value", ""))
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
            anchor, nodes, characters = open_nodes.pop()
            sizes_by_anchor[anchor] = node_count - nodes, character_count - characters
        if len(open_nodes) > MAX_CONFIG_DEPTH:
            raise ZooError(f"{path} exceeds the limit of {MAX_CONFIG_DEPTH} levels of nesting for a config.")
        if node_count > MAX_CONFIG_NODE_COUNT or character_count > MAX_CONFIG_BYTES:
            raise ZooError(
                f"{path} exceeds the limit of {MAX_CONFIG_NODE_COUNT:,} values or {MAX_CONFIG_BYTES:,} characters "
                "for a config, with its aliases expanded."
            )


def parse_overrides(overrides: Overrides) -> dict[str, Setting]:
    if isinstance(overrides, Mapping):
        return _index_by_key(_convert_override(str(key), value) for key, value in overrides.items())
    return _index_by_key(map(_parse_override, [overrides] if isinstance(overrides, str) else overrides))


def _convert_override(key: str, value: object) -> Setting:
    """Convert the value to text, so that it is validated exactly like one from YAML or the command line."""
    if isinstance(value, Mapping | bytes):
        raise ZooError(
            f"overrides: '{key}' must be a scalar or a list, got {type(value).__name__}. "
            "Use dotted keys, such as {'train.epochs': 5}."
        )
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, list | tuple | range):
        return Setting(key, [str(item) for item in value], "overrides")
    return Setting(key, None if value is None else str(value), "overrides")


def _parse_override(argument: str) -> Setting:
    key, separator, text = (part.strip() for part in argument.partition("="))
    if not separator or not key:
        raise ZooError(f"'{argument}' is not an override. Write KEY=VALUE, with no spaces around the '='.")
    value: str | list[str] | None = None if text in _NULLS else text
    if text.startswith("[") and text.endswith("]"):
        value = [item.strip() for item in text[1:-1].split(",") if item.strip()]
    return Setting(key, value, COMMAND_LINE_ORIGIN)


def _flatten_mapping(mapping: yaml.MappingNode, path: Path, prefix: str) -> Iterator[Setting]:
    sections = set()
    for key_node, node in mapping.value:
        origin = f"{path}, line {key_node.start_mark.line + 1}"
        if not isinstance(key_node, yaml.ScalarNode):
            raise ZooError(f"{origin}: a key must be a scalar.")
        key = prefix + key_node.value
        if isinstance(node, yaml.ScalarNode):
            if node.style == '"' and not node.value.isprintable():
                raise ZooError(f"{origin}: in double quotes a backslash is an escape. Use single quotes for '{key}'.")
            yield Setting(key, None if not node.style and node.value in _NULLS else node.value, origin)
        elif isinstance(node, yaml.MappingNode) and not prefix:
            if key in sections:
                raise ZooError(f"{origin}: the section '{key}' appears twice. Merge the two.")
            sections.add(key)
            yield from _flatten_mapping(node, path, prefix=f"{key}.")
        elif all(isinstance(item, yaml.ScalarNode) for item in node.value):
            yield Setting(key, [item.value for item in node.value], origin)
        else:
            raise ZooError(f"{origin}: '{key}' is nested too deeply. Check the indentation.")


def _index_by_key(settings: Iterable[Setting]) -> dict[str, Setting]:
    settings_by_key: dict[str, Setting] = {}
    for setting in settings:
        if settings_by_key.setdefault(setting.key, setting) is not setting:
            raise ZooError(f"{setting.origin}: '{setting.key}' is set twice. Keep one.")
    return settings_by_key


def _format_yaml_error(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.context or ''} {error.problem}. Indent with spaces."
    return str(error).splitlines()[0]
