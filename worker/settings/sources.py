"""Reads settings from a YAML file, then secret files, then the environment. The later source wins."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from worker.errors import BadUsage
from worker.settings.model import PREFIX, Settings

_Name = tuple[str, ...]


def load(file: Path | None, environment: Mapping[str, str]) -> Settings:
    try:
        entries = [*_from_file(file), *_from_secrets(environment), *_from_environment(environment)]
    except OSError as error:
        raise BadUsage(f"cannot read {error.filename}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadUsage(f"a file in {PREFIX}SECRETS_DIR is not UTF-8 text") from None
    tree: dict[str, Any] = {}
    for (*blocks, leaf), value in entries:
        branch = tree
        for block in blocks:
            branch = branch.setdefault(block, {})
            if not isinstance(branch, dict):
                raise BadUsage(f"{block} is set both as a value and as a block of settings")
        branch[leaf] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise BadUsage("; ".join(map(_explain, error.errors()))) from None


def _from_file(file: Path | None) -> Iterator[tuple[_Name, object]]:
    if file is None:
        return
    try:
        for document in yaml.compose_all(file.read_bytes(), yaml.SafeLoader):
            yield from _flatten(document, (), set())
    except (
        yaml.MarkedYAMLError
    ) as error:  # printed whole, it would quote the line, which may hold a secret
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadUsage(f"{file}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise BadUsage(f"{file} is not text; save it as UTF-8") from None


def _flatten(node: yaml.Node, name: _Name, seen: set[_Name]) -> Iterator[tuple[_Name, object]]:
    """Keeps each scalar as written: YAML's own typing would turn the password 0123 into 83."""
    if node.tag.endswith(":null"):
        return
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            child = (*name, *str(key.value).replace("-", "_").split("."))
            if child in seen:
                raise BadUsage(
                    f"{_spell(child)} is set twice, again on line {key.start_mark.line + 1}"
                )
            seen.add(child)
            yield from _flatten(value, child, seen)
    elif not name:
        raise BadUsage("the config file must hold blocks of settings, such as `kafka:`")
    elif isinstance(node, yaml.SequenceNode):
        yield name, [item.value for item in node.value]
    else:
        yield name, node.value


def _from_secrets(environment: Mapping[str, str]) -> Iterator[tuple[_Name, object]]:
    if folder := environment.get(f"{PREFIX}SECRETS_DIR"):
        for file in sorted(Path(folder).iterdir()):
            if "__" in file.name and not file.name.startswith("."):
                yield _split(file.name), file.read_text("utf-8-sig").rstrip("\n")


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[_Name, object]]:
    # Kubernetes sets variables such as BPM_CLEANUP_WORKER_PORT for a service; those have no `__`.
    for variable, value in environment.items():
        if variable.startswith(PREFIX) and "__" in variable:
            yield _split(variable), value


def _split(variable: str) -> _Name:
    return tuple(variable.removeprefix(PREFIX).lower().replace("-", "_").split("__"))


def _spell(name: _Name) -> str:
    return ".".join(name).replace("_", "-")


def _explain(error: ErrorDetails) -> str:
    name = tuple(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        block: Any = Settings
        for part in name[:-1]:
            block = block.model_fields[part].annotation
        close = difflib.get_close_matches(name[-1], block.model_fields, n=1)
        advice = f"did you mean {_spell((*name[:-1], *close))}?" if close else "remove it"
        return f"{_spell(name)} is not a setting: {advice}"
    if error["type"] == "model_type":
        return f"{_spell(name)}: this is a block of settings, not a value"
    return f"{_spell(name)}: {error['msg'].removeprefix('Value error, ')}"
