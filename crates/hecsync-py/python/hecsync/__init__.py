"""Recordings and live worlds of hecsync as Arrow tables."""

from hecsync._native import Error, RecordingError, ServerError
from hecsync._observer import Observer, View
from hecsync._recording import Recording

__all__ = ["Error", "Observer", "Recording", "RecordingError", "ServerError", "View"]
