"""What a device can do, as frozen data.

Nothing here asks a driver, so a target compiles the same whether or not its hardware is present. Profile
files of every released format keep loading.
"""

from caulk._target.catalogue import cuda_target, named_target, profile_names
from caulk._target.features import Feature
from caulk._target.model import FragmentLayout, Language, Limits, MatrixShape, Target
from caulk._target.profile_file import dump_profile

__all__ = [
    "Feature",
    "FragmentLayout",
    "Language",
    "Limits",
    "MatrixShape",
    "Target",
    "cuda_target",
    "dump_profile",
    "named_target",
    "profile_names",
]
