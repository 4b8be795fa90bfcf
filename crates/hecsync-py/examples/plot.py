"""Plots a run: the paths of its first entities, and how many entities it has at each tick.

python plot.py run.hrec run.png --component Position --axes x y
"""

import argparse

import matplotlib.pyplot as plt
import pyarrow.compute as pc

import hecsync

MAX_PATHS = 50
MAX_SAMPLES = 300


def main() -> None:
    parser = argparse.ArgumentParser(description="Plots a hecsync recording.")
    parser.add_argument("recording")
    parser.add_argument("image")
    parser.add_argument("--component", default="Position")
    parser.add_argument("--axes", nargs=2, default=["x", "y"], metavar=("X", "Y"))
    args = parser.parse_args()
    x, y = args.axes

    recording = hecsync.Recording(args.recording)
    sampled = recording.ticks[:: 1 + len(recording.ticks) // MAX_SAMPLES]
    table = recording.table(args.component, ticks=sampled)

    figure, (paths, counts) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
    for entity in table["entity"].unique()[:MAX_PATHS].to_pylist():
        path = table.filter(pc.field("entity") == entity)
        paths.plot(path[x].to_numpy(), path[y].to_numpy(), linewidth=1)
    paths.set(title="Paths", xlabel=x, ylabel=y, aspect="equal")
    by_tick = table.group_by("tick").aggregate([("entity", "count")]).sort_by("tick")
    counts.plot(by_tick["tick"].to_numpy(), by_tick["entity_count"].to_numpy())
    counts.set(title="Entities", xlabel="tick")
    figure.savefig(args.image)


if __name__ == "__main__":
    main()
