"""Synchronous netlink requests. pyroute2 encodes the messages.

Its own sockets are not used: they discard the errors of an nftables transaction and of sock_diag.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator

from pyroute2.netlink import NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, nlmsg

_HEADER = struct.Struct("=IH10x")
"""The length and the type in struct nlmsghdr."""
_STATUS = struct.Struct("=i")
_TIMEOUT_SECONDS = 5.0
_RECEIVE_BYTES = 65536


def encode_request(message: nlmsg, message_type: int, flags: int = 0) -> bytes:
    message["header"].update(type=message_type, flags=NLM_F_REQUEST | flags)
    message.encode()
    return bytes(message.data)


def send_request(protocol: int, request: bytes) -> list[bytes]:
    """Return the messages that precede the first acknowledgement or the end of a dump.

    `request` must ask for one of the two. Raise `OSError` with the kernel's errno if it is rejected.
    """
    replies: list[bytes] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as connection:
        connection.settimeout(_TIMEOUT_SECONDS)
        if len(request) > _RECEIVE_BYTES:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(request))
        connection.send(request)
        for message_type, message in _receive_messages(connection):
            if message_type in (NLMSG_ERROR, NLMSG_DONE):
                if error_number := -_STATUS.unpack_from(message, _HEADER.size)[0]:
                    raise OSError(error_number, os.strerror(error_number))
                break
            replies.append(message)
    return replies


def _receive_messages(connection: socket.socket) -> Iterator[tuple[int, bytes]]:
    while True:
        datagram, offset = connection.recv(_RECEIVE_BYTES), 0
        while offset < len(datagram):
            length, message_type = _HEADER.unpack_from(datagram, offset)
            yield message_type, datagram[offset : offset + length]
            offset += (length + 3) & ~3
