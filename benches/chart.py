"""Draws the headline figures from the results of `scripts/bench`, as an SVG for light and dark pages."""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

# Each measure's title, and which way is better.
MEASURES = {
    "efficiency": ("Records per CPU-second", "more"),
    "rate": ("Records per second", "more"),
    "peak memory": ("Peak memory, MB", "less"),
    "median": ("Median, ms", "less"),
    "99th percentile": ("99th percentile, ms", "less"),
}
THROUGHPUT = ("efficiency", "rate", "peak memory")
# The workloads that are drawn, each with its measures.
BANDS = {"transform": THROUGHPUT, "latency": ("median", "99th percentile"), "join": THROUGHPUT, "nexmark": THROUGHPUT}
VARIANTS = {"nexmark": "geometric mean"}
NAMES = {"bare": "bare Rust loop", "streams": "Kafka Streams", "spring": "Spring Kafka", "flink": "Flink SQL"}

WIDTH, MARGIN, NAME_WIDTH, GAP, FIGURE_WIDTH = 880, 20, 108, 18, 68
HEADING_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 64, 26, 16

# It brings its own background, so that it can be read even where the page's theme is not the browser's.
STYLE = """
svg { --page: #ffffff; --text: #1f2328; --muted: #59636e; --line: #d1d9e0; --ours: #218bff; --peer: #afb8c1 }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --text: #f0f6fc; --muted: #9198a1; --line: #3d444d; --ours: #1f6feb; --peer: #4d5661 }
}
text { font: 13px -apple-system, "Segoe UI", "Noto Sans", Helvetica, Arial, sans-serif; fill: var(--text) }
.page { fill: var(--page); stroke: var(--line) }
.strong { font-weight: 600 }
.note { font-size: 11px; fill: var(--muted) }
.ours { fill: var(--ours) }
.peer { fill: var(--peer) }
.spread { fill: none; stroke: var(--text) }
"""


@dataclass(frozen=True)
class Spread:
    median: float
    min: float
    max: float


@dataclass(frozen=True)
class Panel:
    title: str
    better: str
    by_contender: dict[str, Spread]


def panels_of(results: dict[str, Any], workload: str) -> list[Panel]:
    rows = results.get(workload, {}).get("results", [])
    summaries = {row["measure"]: row["summary"] for row in rows if row["variant"] == VARIANTS.get(workload)}
    if missing := [measure for measure in BANDS[workload] if measure not in summaries]:
        sys.exit(f"the results of {workload} lack {', '.join(missing)}")
    return [
        Panel(*MEASURES[measure], {contender: Spread(**spread) for contender, spread in summaries[measure].items()})
        for measure in BANDS[workload]
    ]


def rounded(value: float) -> str:
    """As the harness's table does."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def text(x: float, y: float, content: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f'<text x="{x:.0f}" y="{y:.0f}"{attribute}>{escape(content)}</text>'


def draw_panel(panel: Panel, left: float, top: int, width: float) -> Iterator[str]:
    yield text(left, top + 28, panel.title, "strong")
    yield text(left, top + 44, f"{panel.better} is better", "note")
    scale = (width - FIGURE_WIDTH) / max(spread.max for spread in panel.by_contender.values())
    for row, (contender, spread) in enumerate(panel.by_contender.items()):
        middle, ours = top + HEADING_HEIGHT + row * ROW_HEIGHT, contender == "onceflow"
        size = f'width="{spread.median * scale:.1f}" height="{BAR_HEIGHT}" rx="2"'
        yield f'<rect x="{left:.0f}" y="{middle - BAR_HEIGHT // 2}" {size} class="{"ours" if ours else "peer"}"/>'
        least, greatest = left + spread.min * scale, left + spread.max * scale
        if least < greatest:
            yield f'<path d="M{least:.1f} {middle - 3}v6m0 -3H{greatest:.1f}m0 -3v6" class="spread"/>'
        yield text(greatest + 6, middle + 4, rounded(spread.median), "strong" if ours else "")


def draw_band(workload: str, panels: list[Panel], top: int) -> Iterator[str]:
    """One workload's panels, side by side after its contenders' names."""
    yield text(MARGIN, top + 28, workload.capitalize(), "strong")
    if variant := VARIANTS.get(workload):
        yield text(MARGIN, top + 44, variant, "note")
    for row, contender in enumerate(panels[0].by_contender):
        baseline = top + HEADING_HEIGHT + row * ROW_HEIGHT + 4
        yield text(MARGIN, baseline, NAMES.get(contender, contender), "strong" if contender == "onceflow" else "")
    step = (WIDTH - 2 * MARGIN - NAME_WIDTH + GAP) / 3
    for column, panel in enumerate(panels):
        yield from draw_panel(panel, MARGIN + NAME_WIDTH + column * step, top, step - GAP)


def draw(results: dict[str, Any]) -> str:
    bands = {workload: panels_of(results, workload) for workload in BANDS}
    shapes: list[str] = []
    top = 4
    for workload, panels in bands.items():
        shapes += draw_band(workload, panels, top)
        top += HEADING_HEIGHT + len(panels[0].by_contender) * ROW_HEIGHT - 6
    machines = " and ".join(dict.fromkeys(results[workload]["machine"] for workload in bands))
    shapes.append(text(MARGIN, top + 22, f"Bars are medians; lines span the rounds. On {machines}.", "note"))
    height = top + 40
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" role="img">',
            "<title>onceflow and its peers: efficiency, rate, memory and latency</title>",
            f"<style>{STYLE}</style>",
            f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="6" class="page"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench chart", description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default="docs/benchmarks.json", help="default: %(default)s")
    parser.add_argument("chart", nargs="?", type=Path, default="docs/benchmarks.svg", help="default: %(default)s")
    arguments = parser.parse_args()
    try:
        arguments.chart.write_text(draw(json.loads(arguments.results.read_bytes())), encoding="utf-8")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
