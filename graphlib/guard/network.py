"""Who may connect: under `check` only a hub's client, and under `run` anyone who downloads. Nothing is uploaded."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from typing import Any

from modelviz.graphlib.guard.hubs import is_a_hub_calling
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.guard.wall import Wall

AUDITED = frozenset({"socket.connect", "socket.sendto", "socket.getaddrinfo"})
TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "OFFLINE",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
}
"""With these settings a tracker accepts the script's calls, and starts no run."""

_DOWNLOADS = ("GET", "HEAD", "CONNECT")
_Function = Callable[..., Any]


class Network:
    def __init__(self, fetches: bool, wall: Wall, temporary: str) -> None:
        self.refused: list[str] = []
        """What was held back, in words."""
        self._fetches, self._wall, self._temporary = fetches, wall, temporary

    def install(self, patches: Patches) -> None:
        def wrap(module: str, holder: str, name: str, stand_in: _Function) -> None:
            patches.on_import(module, lambda it: patches.wrap(getattr(it, holder, it), name, stand_in))

        wrap("socket", "socket", "connect", self._connect)
        wrap("http.client", "HTTPConnection", "putrequest", self._request)  # urllib and requests
        wrap("h11", "Request", "__init__", self._request)  # httpx
        wrap("aiohttp", "ClientSession", "_request", self._request)
        wrap("wandb", "", "init", lambda real, *args, **kwargs: real(*args, **{**kwargs, "mode": "disabled"}))
        wrap("mlflow.tracking._tracking_service.utils", "", "_resolve_tracking_uri", self._mlflow_store)

    def audit(self, event: str, args: Any) -> None:
        address = args[:2] if event == "socket.getaddrinfo" else args[1]
        if self._fetches or not isinstance(address, tuple) or is_a_hub_calling():
            return
        if event != "socket.getaddrinfo" or (address[0] and address[1]):  # else it only looks itself up
            self._refuse(f"a connection to {os.fsdecode(address[0])}")

    def _connect(self, real: _Function, socket: Any, address: Any) -> Any:
        return self._wall.outside(real, socket, address) if is_a_hub_calling() else real(socket, address)

    def _request(self, real: _Function, client: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = os.fsdecode(args[0] if args else kwargs["method"]).upper()
        is_a_listing = "/paths-info/" in str(
            kwargs.get("target") or args[1:2]
        )  # the Hub takes this as a POST
        if method not in _DOWNLOADS and not is_a_listing:
            self._refuse(f"an HTTP {method}")
        return real(client, *args, **kwargs)

    def _mlflow_store(self, real: _Function, *args: Any, **kwargs: Any) -> str:
        """MLflow has no way to be switched off, so it gets a store that is thrown away."""
        return os.path.join(self._temporary, "mlruns")

    def _refuse(self, what: str) -> None:
        self.refused.append(what)
        raise PermissionError(errno.EACCES, f"modelviz held back {what}")
