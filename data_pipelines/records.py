"""Nested JSON-like records, by dotted field names."""

import functools
from collections.abc import Iterator
from typing import Any


def flatten(values: dict[str, Any], prefix: str = "", separator: str = ".") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}{separator}", separator)
        else:
            yield f"{prefix}{name}", value


def differences(old: dict[str, Any], new: dict[str, Any], words: tuple[str, str] = ("there", "now")) -> list[str]:
    before, after = dict(flatten(old)), dict(flatten(new))
    fields = [field for field in before | after if before.get(field) != after.get(field)]
    return [f"{field}: {before.get(field)!r} {words[0]}, {after.get(field)!r} {words[1]}" for field in fields]


def nest(fields: dict[str, Any], separator: str = ".") -> dict[str, Any]:
    record: dict[str, Any] = {}
    for field, value in fields.items():
        *groups, name = field.split(separator)
        functools.reduce(lambda parent, group: parent.setdefault(group, {}), groups, record)[name] = value
    return record
