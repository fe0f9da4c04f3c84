"""Draws docs/performance.svg from the rows of docs/performance.md that end in a ratio."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parent.parent / "docs/performance.md"
COLOURS = {"CUDA": "#4c8c2b", "Vulkan": "#b5332e", "OpenCL": "#2f6db5"}


def main():
    rows = re.findall(r"^\| (.+?) \|.*\| ([\d.]+)× \|$", PAGE.read_text(), re.M)[::-1]
    names, ratios = [name for name, _ in rows], [float(ratio) for _, ratio in rows]
    figure = Figure(figsize=(7.5, 0.3 * len(rows) + 0.7), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, ratios, color=[COLOURS[name.split()[0]] for name in names])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.set_xlabel("Speed, where the peer's is 1")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "caulk"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
