"""JSON that keeps the types it has no notation for, each as an object of one field: {"$decimal": "4.50"}."""

import json
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

# A datetime is a date too, so it comes first.
TAGS: dict[str, tuple[type, Callable[[str], Any], Callable[[Any], str]]] = {
    "$timestamp": (datetime, datetime.fromisoformat, datetime.isoformat),
    "$date": (date, date.fromisoformat, date.isoformat),
    "$time": (time, time.fromisoformat, time.isoformat),
    "$decimal": (Decimal, Decimal, str),
    "$uuid": (UUID, UUID, str),
    "$hex": (bytes, bytes.fromhex, bytes.hex),
}


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untag)


def dumps(value: Any) -> str:
    return json.dumps(value, default=_tag)


def _untag(fields: dict[str, Any]) -> Any:
    for tag, (_, parse, _) in TAGS.items():
        if tag in fields:
            return parse(fields[tag])
    return fields


def _tag(value: Any) -> dict[str, str]:
    for tag, (kind, _, spell) in TAGS.items():
        if isinstance(value, kind):
            return {tag: spell(value)}
    raise TypeError(f"there is no tag for {type(value)}")
