#!/usr/bin/env python3
"""Plots the errors of split and ordinary products against the range of their operands' exponents.

    tools/plot_split.py DEVICE docs/split.svg

The device must have matrix units for float16.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import split_cases

import caulk as ck
from caulk._kernels.split import panels

SIDE, DEPTH, RANGES = 512, 1024, (0, 4, 8, 16, 24, 32, 48, 64, 96, 128)
STYLES = {"ordinary": "C0o-", "split": "C1s-", "split, were there no guard": "C1:"}


def products(a, b):
    with patch.object(panels, "redo"):
        unguarded = split_cases.split_product(a, b)
    return a @ b, split_cases.split_product(a, b), unguarded


def worst_errors(device, dtype, bits):
    """The exponents only go down from 20, so that nothing overflows."""
    pair = split_cases.operands(split_cases.spread, SIDE, SIDE, DEPTH, np.float64, bits=bits)
    a, b = ((x * 2.0 ** (20 - bits / 2)).astype(dtype) for x in pair)
    exact = split_cases.Exact(a, b, terms=400_000)
    return [exact.errors(each.numpy()).max() for each in products(device.array(a), device.array(b))]


def main(spec, path):
    device, figure = ck.device(spec), Figure((8, 3.4), layout="constrained")
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "split"})
    for axes, dtype in zip(figure.subplots(1, 2, sharey=True), ("float32", "float64"), strict=True):
        curves = np.transpose([worst_errors(device, dtype, bits) for bits in RANGES])
        for (label, style), errors in zip(STYLES.items(), curves, strict=True):
            axes.semilogy(RANGES, errors, style, label=label, markersize=8 if label == "ordinary" else 4)
        axes.axhline(DEPTH, color="black", linewidth=1, label="the bound")
        axes.set(title=dtype, xlabel="range of exponents in each line, in bits")
    figure.axes[0].set_ylabel("worst error, in roundoffs of |a| @ |b|")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
