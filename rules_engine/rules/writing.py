"""Rule files as a person would lay them out."""

import json
from typing import Any

_WIDTH = 119


def format_rules(value: Any, indent: int = 0, taken: int = 0) -> str:
    """JSON in which whatever fits on a line stays on one."""
    flat = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict | list) or not value or (indent and indent + taken + len(flat) <= _WIDTH):
        return flat
    if isinstance(value, list):
        brackets, items = "[]", [format_rules(item, indent + 2) for item in value]
    else:
        labels = {key: json.dumps(key, ensure_ascii=False) + ": " for key in value}
        brackets = "{}"
        items = [labels[key] + format_rules(item, indent + 2, len(labels[key])) for key, item in value.items()]
    margin = "\n" + " " * indent
    return brackets[0] + ",".join(f"{margin}  {item}" for item in items) + margin + brackets[1]
