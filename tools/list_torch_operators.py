"""Rewrites the tables of docs/pytorch-operators.md from Caulk's rules and PyTorch's decompositions.

python tools/list_torch_operators.py [another file to write]
"""

import sys
import textwrap
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import torch

import caulk._torch.operators  # noqa: F401
from caulk._torch import primitives, private, rules

PAGE = Path(__file__).parent.parent / "docs" / "pytorch-operators.md"
MARK = "<!-- tools/list_torch_operators.py writes all that follows. -->\n"
VERSION = ".".join(torch.__version__.split(".")[:2])
# Their decompositions end in another device's library, or in a function that Caulk lacks.
LACKING = "igamma* special_*bessel_j* *cudnn* *miopen* *mkldnn* *sparse* *nested* *jagged*"


def is_lacking(name):
    return any(fnmatchcase(name, pattern) for pattern in LACKING.split())


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.strip("_"), name)))


def own_rules():
    """The names of the operators in each of Caulk's modules."""
    found = defaultdict(set)
    for op, subject in rules.SUBJECTS.items():
        if op.namespace == "aten":
            found[subject.replace("_", " ").capitalize()].add(private.name_of(op))
    return found


def tables():
    own, operators = own_rules(), list(private.operators_in("aten"))
    names = set().union(*own.values())
    theirs = {private.name_of(op) for op in operators if rules.has_rule(op) and not rules.is_mutating(op)}
    theirs = {name for name in theirs - names if not is_lacking(name)}
    core = {op for op in operators if torch.Tag.core in op.tags}
    missing = {
        private.name_of(op)
        for op in core
        if is_lacking(private.name_of(op))
        or not (rules.has_rule(op) or rules.is_view(op) or private.expansion(op) or private.composite(op))
    } - set(map(private.name_of, primitives.KERNELS))
    rows = "\n".join(f"| {subject} | {listed(own[subject])} |" for subject in sorted(own))
    return f"""
## Caulk's rules

There are {len(names)}, under their names in `torch.ops.aten`. The in-place and `out=` forms come with each.

| Subject | Operators |
|---|---|
{rows}

## Through PyTorch's decompositions

PyTorch {VERSION} rewrites these {len(theirs)} as others. Views work too, and so do composite operators
such as `linear`, `einsum` and `cross_entropy`. Neither are listed.

{textwrap.fill(listed(theirs), 120, break_long_words=False)}

## Core ATen

Of its {len({private.name_of(op) for op in core})} operators, Caulk lacks {listed(missing) or "none"}.
"""


if __name__ == "__main__":
    written = PAGE.read_text().partition(MARK)[0] + MARK + tables()
    Path(sys.argv[1] if sys.argv[1:] else PAGE).write_text(written)
