"""Reads settings from a YAML file, then secret files, then the environment."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from worker.errors import BadUsage
from worker.settings.model import PREFIX, Settings

Name = tuple[str, ...]
"""A setting's place in the tree, such as ("ceph", "secret_key")."""


@dataclass(frozen=True)
class Files:
    """The content of the config file and the secret files at one moment."""

    path: Path | None
    config: bytes = field(repr=False)
    secrets: Mapping[str, bytes] = field(repr=False)


def load(file: Path | None, environment: Mapping[str, str]) -> Settings:
    return validate(entries(read_files(file, environment), environment))


def read_files(file: Path | None, environment: Mapping[str, str]) -> Files:
    folder = environment.get(f"{PREFIX}SECRETS_DIR")
    try:
        secrets = {
            secret.name: secret.read_bytes()
            for secret in (sorted(Path(folder).iterdir()) if folder else ())
            if "__" in secret.name and not secret.name.startswith(".")
        }
        return Files(file, file.read_bytes() if file else b"", secrets)
    except OSError as error:
        raise BadUsage(f"cannot read {error.filename}: {error.strerror}") from None


def entries(files: Files, environment: Mapping[str, str]) -> dict[Name, object]:
    """Each setting that was given, as it was written."""
    return dict([*_from_config(files), *_from_secrets(files), *_from_environment(environment)])


def validate(written: Mapping[Name, object]) -> Settings:
    tree: dict[str, Any] = {}
    for (*blocks, leaf), value in written.items():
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


def _from_config(files: Files) -> Iterator[tuple[Name, object]]:
    try:
        for document in yaml.compose_all(files.config, yaml.SafeLoader):
            yield from _flatten(document, (), set())
    except yaml.MarkedYAMLError as error:
        # Printed whole, the error would quote the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadUsage(f"{files.path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise BadUsage(f"{files.path} is not text; save it as UTF-8") from None


def _plain(node: yaml.Node) -> object:
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _plain(value) for key, value in node.value}
    return node.value


def _flatten(node: yaml.Node, name: Name, seen: set[Name]) -> Iterator[tuple[Name, object]]:
    """Keeps each scalar as written: YAML's own typing would turn the password 0123 into 83."""
    if node.tag.endswith(":null"):
        return
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            child = (*name, *str(key.value).replace("-", "_").split("."))
            if child in seen:
                raise BadUsage(
                    f"{spell(child)} is set twice, again on line {key.start_mark.line + 1}"
                )
            seen.add(child)
            yield from _flatten(value, child, seen)
    elif not name:
        raise BadUsage("the config file must hold blocks of settings, such as `kafka:`")
    else:
        yield name, _plain(node)


def _from_secrets(files: Files) -> Iterator[tuple[Name, object]]:
    for name, content in files.secrets.items():
        try:
            yield _split(name), content.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise BadUsage(f"the secret file {name} is not UTF-8 text") from None


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[Name, object]]:
    # Kubernetes sets variables such as BPM_CLEANUP_WORKER_PORT for a service; those have no `__`.
    for variable, value in environment.items():
        if variable.startswith(PREFIX) and "__" in variable:
            yield _split(variable), value


def _split(variable: str) -> Name:
    return tuple(variable.removeprefix(PREFIX).lower().replace("-", "_").split("__"))


def spell(name: Name) -> str:
    return ".".join(name).replace("_", "-")


def _explain(error: ErrorDetails) -> str:
    name = tuple(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        if name[:2] == ("cleanup", "retention"):
            return "cleanup.retention: a rule has state, definition and keep, and nothing else"
        block: Any = Settings
        for part in name[:-1]:
            block = block.model_fields[part].annotation
        close = difflib.get_close_matches(name[-1], block.model_fields, n=1)
        advice = f"did you mean {spell((*name[:-1], *close))}?" if close else "remove it"
        return f"{spell(name)} is not a setting: {advice}"
    if error["type"] == "model_type":
        return f"{spell(name)}: this is a block of settings, not a value"
    message = error["msg"].removeprefix("Value error, ")
    return f"{spell(name)}: {message}" if name else message
