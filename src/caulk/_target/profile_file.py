"""Profile files: a target as versioned JSON. Every released format must keep loading."""

import json
from dataclasses import asdict, fields
from typing import Any, get_args

from caulk._errors import InputError
from caulk._target.features import Feature
from caulk._target.model import Language, Limits, MatrixShape, Target
from caulk._target.policy import Schedule

FORMAT = 1


def dump_profile(target: Target) -> str:
    record = {
        "format": FORMAT,
        "name": target.name,
        "language": target.language,
        "version": target.version,
        "schedule": target.schedule,
        "features": sorted(target.features),
        "limits": asdict(target.limits),
        "matrices": [shape._asdict() for shape in target.matrices],
    }
    if target._capabilities is not None:
        record["capabilities"] = target._capabilities
    return json.dumps(record, indent=2) + "\n"


def parse_profile(content: bytes, origin: str) -> Target:
    """Reads a profile in any Unicode encoding; `origin` names it in errors."""
    try:
        record = json.loads(content)
        if not isinstance(record, dict):
            raise ValueError("it is not a JSON object")
        if record["format"] != FORMAT:
            raise ValueError(f"it has format {record['format']!r}, and this Caulk reads format {FORMAT}")
        return _target_from(record)
    except KeyError as missing:
        reason = f"it has no {missing} entry"
    except (ValueError, TypeError, RecursionError) as error:
        reason = str(error)
    raise InputError(
        f"{origin} is not a usable profile: {reason}", hint="`caulk devices --export SPEC` writes one."
    )


def _target_from(record: dict[str, Any]) -> Target:
    limits: dict[str, Any] = {field.name: record["limits"][field.name] for field in fields(Limits)}
    for name, value in limits.items():
        limits[name] = _whole(name, value, 3) if name == "group_counts" else _whole(name, [value], 1)[0]
    major, minor = _whole("version", record["version"], 2, least=0)
    return Target(
        name=str(record["name"]),
        language=_one_of("language", record["language"], get_args(Language)),
        version=(major, minor),
        features=frozenset(map(Feature, record["features"])),
        limits=Limits(**limits),
        schedule=_one_of("schedule", record["schedule"], get_args(Schedule)),
        matrices=tuple(MatrixShape(**shape) for shape in record["matrices"]),
        _capabilities=_names("capabilities", record["capabilities"]) if "capabilities" in record else None,
    )


def _names(name: str, values: Any) -> tuple[str, ...]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f"{name} must be a list of names, not {values!r}")
    return tuple(values)


def _whole(name: str, values: list[Any], count: int, least: int = 1) -> tuple[int, ...]:
    if len(values) != count or not all(type(value) is int and value >= least for value in values):
        raise ValueError(f"{name} must be {count} whole number(s) of at least {least}, not {values}")
    return tuple(values)


def _one_of(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
