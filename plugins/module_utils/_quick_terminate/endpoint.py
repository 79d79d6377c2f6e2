"""A worker's IP address and port, which is the unit of probing and fencing."""

from __future__ import annotations

import socket
from typing import NamedTuple

PROBE_MARK = 0x2B
"""Packets with this mark bypass the fence. It avoids the bits that Kubernetes, Cilium and Tailscale route by."""


class Endpoint(NamedTuple):
    address: str
    port: int

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.address else socket.AF_INET

    def __str__(self) -> str:
        return f"[{self.address}]:{self.port}" if self.family == socket.AF_INET6 else f"{self.address}:{self.port}"
