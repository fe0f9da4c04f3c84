"""The math library, for float32 and float64."""

from caulk._lang.source import Routine

BY_NAME: dict[str, Routine] = {}
