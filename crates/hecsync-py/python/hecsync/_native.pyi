from datetime import timedelta
from pathlib import Path
from typing import TypedDict

class Error(Exception): ...
class RecordingError(Error): ...
class ServerError(Error): ...

class Buffers:
    name: str
    kind: str
    rows: int
    values: bytes
    present: bytes | None
    text_offsets: bytes | None
    list_offsets: bytes | None

class Description:
    components: list[str]
    first_and_last: tuple[int, int] | None
    is_cut_short: bool
    has_trailing_data: bool

def describe(path: Path) -> Description: ...

class Reader:
    def __init__(self, path: Path, component: str, ticks: tuple[int, int, int]) -> None: ...
    def read(self) -> tuple[list[Buffers], bool]: ...

class _Options(TypedDict):
    view: tuple[float, float, float, float] | None
    components: list[str] | None
    every: int
    period: timedelta | None
    token: bytes | None
    server_key: str | None

class Connection:
    def __init__(self, address: str, options: _Options) -> None: ...
    def poll_approval(self) -> list[str] | None: ...
    def poll_tick(self) -> tuple[int | None, bool]: ...
    def columns(self, component: str) -> list[Buffers]: ...
    def set_view(self, view: tuple[float, float, float, float]) -> None: ...
    def granted_radius(self) -> float | None: ...
    def close(self) -> None: ...
