"""Draws speed-ups as bars: `python chart.py '{"job": 2.5}' FILE`."""

import json
import sys

from matplotlib.figure import Figure

if __name__ == "__main__":
    speed_ups = json.loads(sys.argv[1])
    figure = Figure(figsize=(7, 0.28 * len(speed_ups) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6fb0" if ratio >= 1 else "#c4502f" for ratio in speed_ups.values()]
    axes.bar_label(axes.barh(list(speed_ups), list(speed_ups.values()), color=colours), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("Fastest peer's time over tensorprep's (whole process; above 1 is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[2], dpi=110)
