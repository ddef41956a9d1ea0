"""Pictures of a benchmark, of error against k, and of a tuning table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gemm.dispatch import tuned

MAX_SHAPES, MAX_TILES = 80, 48  # in the picture of a tuning table

Rows = Sequence[dict[str, Any]]


def speed(rows: Rows, gpu: str, path: Path) -> None:
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    groups = list(dict.fromkeys(row["class"] for row in rows))
    for position, group in enumerate(groups):
        speedups = np.array([row["speedup"] for row in rows if row["class"] == group])
        mean = np.exp(np.log(speedups).mean())
        axes.scatter(position + np.linspace(-0.35, 0.35, len(speedups)), speedups, s=14)
        axes.hlines(mean, position - 0.42, position + 0.42, "black")
        groups[position] = f"{group.replace('$', '')}\n{mean:.2f}x"
    axes.axhline(1, color="grey", linestyle="--")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_xticks(range(len(groups)), groups)
    axes.set(title=f"Speed over cuBLAS SGEMM on {gpu}: each case, and the geometric mean")
    figure.savefig(path)


def accuracy(rows: Rows, gpu: str, path: Path) -> None:
    kinds = list(dict.fromkeys(row["data"] for row in rows))
    figure = Figure((max(2.2 * len(kinds), 6), 3.6), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axes, kind in zip(panels, kinds, strict=True):
        own = [row for row in rows if row["data"] == kind]
        for side, label in {"tf32": "cuBLAS TF32", "cublas": "cuBLAS SGEMM", "gemm": "gemm"}.items():
            axes.loglog([row["k"] for row in own], [row[side] for row in own], ".-", label=label)
        axes.set(title=kind, xlabel="k")
    panels[0].legend()
    figure.suptitle(f"Frobenius error against float64 on {gpu}")
    figure.savefig(path)


def tiles_by_shape(entries: Sequence[tuned.Entry], path: Path) -> None:
    """Each tile's speed as a share of the shape's best. Blank cells were not tried; a dot marks the winner."""
    entries = [entry for entry in entries if entry.get("by_tile")][:MAX_SHAPES]
    shares = [{tile: min(entry["by_tile"].values()) / us for tile, us in entry["by_tile"].items()} for entry in entries]
    best_first = sorted(
        {tile for row in shares for tile in row}, key=lambda tile: -max(row.get(tile, 0) for row in shares)
    )
    tiles = sorted(best_first[:MAX_TILES])
    figure = Figure((5 + 0.22 * len(tiles), 3 + 0.22 * len(entries)), layout="constrained")
    axes = figure.subplots()
    if entries:
        image = axes.imshow(
            [[row.get(tile, np.nan) for tile in tiles] for row in shares], vmin=0.5, vmax=1, aspect="auto"
        )
        figure.colorbar(image, label="share of the best speed")
    winners = [(tiles.index(entry["tile"]), row) for row, entry in enumerate(entries) if entry["tile"] in tiles]
    axes.scatter([x for x, _ in winners], [y for _, y in winners], c="black", s=12)
    axes.set_xticks(range(len(tiles)), tiles, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(
        range(len(entries)), [str(tuned.shape_of(entry)) for entry in entries], fontsize=8, parse_math=False
    )
    figure.savefig(path)
