"""Draws docs/reference/performance.svg from the figures that commands.py saved."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

OURS = ("supervisor.exec", "aio.run", "blocking.run")


def main(figures_file: str, chart_file: str) -> None:
    figures = json.loads(Path(figures_file).read_text())
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "supervisor", "font.size": 9}
    chart, panels = plt.subplots(ncols=len(figures), figsize=(9, 2.8), sharex=True, sharey=True)
    for panel, (title, ratios) in zip(panels, figures.items(), strict=True):
        colours = ["#1f6feb" if name in OURS else "#b0b7c0" for name in ratios]
        panel.bar_label(panel.barh(list(ratios), list(ratios.values()), color=colours), fmt=" %.2f")
        panel.set_title(title)
        panel.margins(x=0.2)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    chart.supxlabel("Time for each /bin/true, as a ratio to trio.run_process. Shorter is faster.")
    chart.tight_layout()
    chart.savefig(chart_file, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
