"""The HTTP API and the web page. They need the `server` extra."""

from headtrace.errors import needs_extra

with needs_extra("server", "The server"):
    from headtrace.server.app import create_app
    from headtrace.server.settings import Settings

__all__ = ["Settings", "create_app"]
