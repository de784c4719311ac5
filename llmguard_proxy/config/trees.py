"""Settings as nested dictionaries."""

from typing import Any


def merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Lay one tree over another. Sections merge key by key, and any other value is replaced."""
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = merge(under[key], value) if both else value
    return merged


def pick(whole: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
    """Take from `whole` the values at the keys that `part` has."""
    return {
        key: pick(whole[key], value) if isinstance(value, dict) else whole[key]
        for key, value in part.items()
    }


def flatten(tree: dict[str, Any], above: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    """Give each value, and each empty section, under its whole key."""
    flat = {}
    for name, value in tree.items():
        key = (*above, name)
        flat.update(flatten(value, key) if isinstance(value, dict) and value else {key: value})
    return flat


def nest(key: tuple[str, ...], value: Any) -> Any:
    """Make the tree that has only this value, at this key."""
    return {key[0]: nest(key[1:], value)} if key else value
