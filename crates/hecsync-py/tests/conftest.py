"""The tests run the programs of a debug build, which `cargo test --workspace` makes."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BUILD = Path(os.environ.get("HECSYNC_BUILD", ROOT / "target/debug"))


@pytest.fixture
def start():
    """Starts a program of the build, and ends it with the test."""
    processes = []

    def start(program, *args):
        command = [BUILD / program, *map(str, args)]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def serve(start):
    def serve(*args):
        server = start("hecsync", "serve", "--listen", "127.0.0.1:0", *args)
        return server, server.stdout.readline().split()[-1]

    return serve


@pytest.fixture
def golden():
    return ROOT / "crates/hecsync/tests/viewing/golden"


@pytest.fixture
def line(tmp_path):
    """A trace of 20 walkers over 40 ticks. Each is at x = 10 times its id, and y = the tick."""
    path = tmp_path / "line.csv"
    rows = (f"{tick},{id},{10 * id},{tick}\n" for tick in range(40) for id in range(20))
    path.write_text("tick,id,x,y\n" + "".join(rows))
    return path
