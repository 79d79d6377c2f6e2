"""Closes other processes' TCP connections to fenced endpoints, through the kernel's sock_diag interface."""

from __future__ import annotations

import errno
import socket
import struct
import sys
from collections.abc import Collection
from contextlib import suppress

from pyroute2.netlink import NETLINK_SOCK_DIAG, NLM_F_ACK, NLM_F_DUMP, diag

from ..._common.errors import EbbtideError
from ..endpoint import PROBE_MARK, Endpoint
from .netlink import encode_request, send_request

_DESTINATION = struct.Struct("!22xH16x16s")
"""The destination port and address in a reply. Decoding every socket of a coordinator in full would take seconds."""
_IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"
_SOCKET_ID_FIELDS = ("idiag_sport", "idiag_dport", "idiag_if", "idiag_cookie")


def close_connections(endpoints: Collection[Endpoint]) -> None:
    """Abort this host's connections to `endpoints`, except probes.

    A long poll sends no packet, so it would otherwise reach the fence only at its timeout.
    """
    targets = {(endpoint.port, _pack_as_ipv6(endpoint)) for endpoint in endpoints}
    try:
        for family in (socket.AF_INET, socket.AF_INET6) if targets else ():
            for reply in _list_sockets(family):
                port, address = _DESTINATION.unpack_from(reply)
                if (port, _IPV4_MAPPED_PREFIX + address[:4] if family == socket.AF_INET else address) in targets:
                    _destroy_unless_probe(reply)
    except OSError as error:
        cause = "the kernel lacks CONFIG_INET_DIAG_DESTROY" if error.errno == errno.EOPNOTSUPP else error
        raise EbbtideError(
            f"Cannot close connections to fenced workers, so they last until their own timeout: {cause}"
        ) from None


def _pack_as_ipv6(endpoint: Endpoint) -> bytes:
    """Java connects to IPv4 addresses from dual-stack sockets, which the kernel lists under IPv6."""
    prefix = _IPV4_MAPPED_PREFIX if endpoint.family == socket.AF_INET else b""
    return prefix + socket.inet_pton(endpoint.family, endpoint.address)


def _build_request(family: int) -> diag.inet_diag_req:
    request = diag.inet_diag_req()
    request.update(sdiag_family=family, sdiag_protocol=socket.IPPROTO_TCP, idiag_states=diag.SS_CONN)
    return request


def _list_sockets(family: int) -> list[bytes]:
    return send_request(NETLINK_SOCK_DIAG, encode_request(_build_request(family), diag.SOCK_DIAG_BY_FAMILY, NLM_F_DUMP))


def _destroy_unless_probe(reply: bytes) -> None:
    entry = diag.inet_diag_msg(reply)
    entry.decode()
    mark = bytes.fromhex(entry.get_attr("INET_DIAG_MARK", "").replace(":", ""))
    if int.from_bytes(mark, sys.byteorder) == PROBE_MARK:
        return
    request = _build_request(entry["idiag_family"])
    request.update({field: entry[field] for field in _SOCKET_ID_FIELDS})
    for field in ("idiag_src", "idiag_dst"):
        request[field] = struct.unpack("!4I", socket.inet_pton(entry["idiag_family"], entry[field]).ljust(16, b"\0"))
    with suppress(FileNotFoundError):  # The socket was closed after the dump.
        send_request(NETLINK_SOCK_DIAG, encode_request(request, diag.SOCK_DESTROY, NLM_F_ACK))
