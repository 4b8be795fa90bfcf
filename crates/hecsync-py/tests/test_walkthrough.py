"""The steps of docs/simulations.md."""

import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import hecsync


def test_from_a_running_model_to_a_plot(start, tmp_path):
    model = start("examples/simulation", tmp_path, 100_000)
    address, metrics = (model.stdout.readline().split()[-1] for _ in range(2))
    with hecsync.Observer(address, view=(0, 0, 9999)) as observer:
        with pytest.warns(UserWarning, match="cuts the view's radius to 2000"):
            observer.next_tick()
        assert observer.table("Position").num_rows == 2000
        assert next(tick for tick in observer if tick > 70)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert "\nhecsync_connections 1\n" in opener.open(metrics, timeout=30).read().decode()
    model.kill()
    model.wait()

    with pytest.warns(UserWarning, match="cut short"):
        before = hecsync.Recording(tmp_path / "from-0.hrec")
    assert start("examples/simulation", tmp_path, before.ticks[-1] + 10).wait() == 0
    (path,) = set(tmp_path.glob("*.hrec")) - {tmp_path / "from-0.hrec"}
    after = hecsync.Recording(path)
    assert 60 < after.ticks[0] <= before.ticks.stop
    both = range(after.ticks[0], before.ticks.stop)
    assert after.table("Position", both) == before.table("Position", both)

    plot = Path(__file__).parents[1] / "examples/plot.py"
    subprocess.run([sys.executable, plot, path, tmp_path / "run.png"], check=True)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
