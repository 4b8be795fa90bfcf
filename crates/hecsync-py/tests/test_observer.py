import socket
import sys
import threading

import pytest

import hecsync


def test_each_tick_of_a_view_comes_until_the_server_stops(serve, line):
    _, address = serve("--trace", line, "--rate", 200, "--wait-for", 1)
    with hecsync.Observer(address, view=(0, 20, 45)) as observer:
        seen = {tick: observer.table("Position").to_pylist() for tick in observer}
        assert observer.next_tick() is None
    assert list(seen)[:40] == list(range(40))
    for tick in range(40):
        expected = [(1000 * id, 100 * tick) for id in range(20) if abs(10j * id + tick - 20) < 45]
        assert sorted((row["x"], row["y"]) for row in seen[tick]) == expected
    with pytest.raises(hecsync.Error, match="closed"):
        observer.next_tick()


def test_chosen_components_and_ticks(serve, line):
    _, address = serve("--trace", line, "--rate", 200, "--wait-for", 1, "--token", "sesame")
    with hecsync.Observer(address, components=["SourceId"], every=10, token="sesame") as observer:
        assert "Position" in observer.components
        first, second = observer.next_tick(), observer.next_tick()
        assert second - first in (9, 10)
        assert observer.table("SourceId").num_rows == 20
        assert observer.table("Position").num_rows == 0


def test_the_view_can_move(serve):
    _, address = serve("--workload", "idle", "--rate", 20)
    with hecsync.Observer(address, view=(1e6, 1e6, 1), period=0.05) as observer:
        observer.next_tick()
        assert (observer.table("Position").num_rows, observer.granted_radius) == (0, 1)
        observer.set_view(hecsync.View(100, 100, 50))
        for _ in range(200):
            observer.next_tick()
            if observer.table("Position").num_rows > 0:
                break
        assert observer.table("Position").num_rows > 0
        assert observer.granted_radius == 50


def test_failures_are_exceptions(serve, line):
    server, address = serve("--trace", line, "--wait-for", 9, "--token", "sesame")
    with pytest.raises(hecsync.ServerError, match="refused"):
        hecsync.Observer(address, token="wrong")
    with pytest.raises(hecsync.ServerError, match="key"):
        hecsync.Observer(address, token="sesame", server_key="11" * 32)
    with pytest.raises(KeyError, match="no component `Place`"):
        hecsync.Observer(address, token="sesame", components=["Place"])
    with pytest.raises(ValueError, match="positive radius"):
        hecsync.Observer(address, view=(0, 0, -1))
    with hecsync.Observer(address, token="sesame") as observer:
        server.kill()
        with pytest.raises(hecsync.ServerError):
            list(observer)


def test_a_closed_port_is_an_exception():
    with socket.socket(type=socket.SOCK_DGRAM) as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    with pytest.raises(hecsync.ServerError, match=address):
        hecsync.Observer(address)


def test_waiting_releases_the_gil(serve, line):
    _, address = serve("--trace", line, "--wait-for", 9)
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    interval = sys.getswitchinterval()
    with hecsync.Observer(address) as observer:
        other.start()
        # Now the other thread runs only if this one gives way by itself.
        sys.setswitchinterval(1000)
        try:
            may_run.set()
            with pytest.raises(TimeoutError):
                observer.next_tick(timeout=1)
            assert has_run.is_set()
        finally:
            sys.setswitchinterval(interval)
