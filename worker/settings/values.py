"""The kinds of value that settings take, each parsed from text."""

import re
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlsplit

import yaml
from pydantic import AfterValidator, BeforeValidator, PlainValidator, SecretStr

from worker.rules.patterns import Pattern
from worker.schedule import Schedule

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"


def seconds(text: object) -> float:
    # A bare 10 could mean seconds or minutes.
    if not re.fullmatch(f"0|({_DURATION_PART})+", str(text)):
        raise ValueError("write a duration with its unit, such as 30s, 10m, 1h30m or 30d")
    return sum(
        float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, str(text))
    )


def _split_commas(value: object) -> object:
    return (
        [item.strip() for item in value.split(",") if item.strip()]
        if isinstance(value, str)
        else value
    )


def _read_yaml_text(value: object) -> object:
    """A variable or a secret file can hold a list of rules only as text."""
    if not isinstance(value, str):
        return value
    try:
        return yaml.load(value, yaml.BaseLoader) or ()
    except yaml.YAMLError:
        raise ValueError("write a list, such as [{state: COMPLETED, keep: 7d}]") from None


def _shaped(regex: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(regex, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _url(*schemes: str) -> AfterValidator:
    def check(value: Any) -> Any:
        try:
            url = urlsplit(value.get_secret_value() if isinstance(value, SecretStr) else value)
            valid = url.scheme in schemes and url.hostname and url.port != 0
        except ValueError:  # its message can quote a password
            valid = False
        if not valid:
            raise ValueError(
                f"write it as {' or '.join(f'{scheme}://host:port' for scheme in schemes)}"
            )
        return value

    return AfterValidator(check)


def _dsn(value: SecretStr) -> SecretStr:
    if not value.get_secret_value().startswith(("postgresql://", "postgres://")):
        raise ValueError("write it as postgresql://user:password@host:5432/database")
    return value


def _parsed(parse: Callable[[str], object]) -> PlainValidator:
    return PlainValidator(lambda text: parse(str(text)))


Commas = BeforeValidator(_split_commas)
YamlText = BeforeValidator(_read_yaml_text)
DefinitionKey = Annotated[
    str, _shaped(r"[^\s*:,]{1,255}", "write one definition key, with no version and no wildcard")
]
Duration = Annotated[float, PlainValidator(seconds)]
Address = Annotated[str, _shaped(r"[\w.:\[\]-]+:\d{1,5}", "write each address as host:port")]
Addresses = Annotated[tuple[Address, ...], Commas]
Topic = Annotated[
    str, _shaped(r"[A-Za-z0-9._-]{1,249}", "a topic name has letters, digits, . _ and - only")
]
BUCKET_NAME = r"[A-Za-z0-9._-]{3,255}"
BucketName = Annotated[
    str, _shaped(BUCKET_NAME, "a bucket name has letters, digits, . _ and -, and no tenant")
]
HttpUrl = Annotated[str, _url("http", "https")]
RedisUrl = Annotated[SecretStr, _url("redis", "rediss")]
Dsn = Annotated[SecretStr, AfterValidator(_dsn)]
KeyPatterns = Annotated[tuple[Annotated[Pattern, _parsed(Pattern.for_keys)], ...], Commas]
ObjectPatterns = Annotated[tuple[Annotated[Pattern, _parsed(Pattern.for_objects)], ...], Commas]
ScheduleOrOff = Annotated[
    Schedule | None, _parsed(lambda text: None if text == "off" else Schedule.parse(text))
]
