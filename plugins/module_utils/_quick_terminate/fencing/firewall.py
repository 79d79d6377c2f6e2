"""The fence's nftables table, written over netlink. In the syntax of `nft`, with the same again for IPv6:

table inet ebbtide {
    set fenced_ip { type ipv4_addr . inet_service; flags timeout; }
    chain divert { type nat hook output priority -110; MATCH redirect to :STUB_PORT; }
    chain sever { type filter hook output priority 0; MATCH reject with tcp reset; }
}

MATCH is `ip daddr . tcp dport @fenced_ip meta mark != PROBE_MARK`.
"""

from __future__ import annotations

import errno
import socket
import struct
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pyroute2.netlink import NETLINK_NETFILTER, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_NFTABLES, nfgen_msg
from pyroute2.netlink.nfnetlink import nftsocket as nft
from pyroute2.nftables.expressions import genex

from ..._common.errors import EbbtideError
from ..endpoint import PROBE_MARK, Endpoint
from .netlink import encode_request, send_request

TABLE_NAME = "ebbtide"
FENCE_TTL_SECONDS = 8
"""A fence expires this long after its last renewal, so a crashed agent leaves none behind."""

_ELEMENTS_PER_MESSAGE = 1000  # A netlink attribute holds at most 64 KiB.
# From the kernel's linux/netfilter headers; pyroute2 has no names for these.
_BATCH_BEGIN, _BATCH_END = 0x10, 0x11
_OUTPUT_HOOK = 3
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_REJECT_TCP_RESET = 1
_TYPE_BITS = 6
_REGISTER = nft.Regs.NFT_REG32_00
_KERNEL_HINT = "the kernel must be 5.2 or later, with the modules nf_tables, nft_chain_nat, nft_redir, nft_reject_inet"
_HINTS_BY_ERRNO = {
    errno.EPERM: "fencing requires CAP_NET_ADMIN",
    **dict.fromkeys((errno.ENOENT, errno.EOPNOTSUPP, errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT), _KERNEL_HINT),
}


class _AddressSet(NamedTuple):
    name: str
    family: socket.AddressFamily
    netfilter_family: int
    address_type: int
    address_offset: int
    """The offset of the destination address in the IP header."""
    address_length: int


_ADDRESS_SETS = (
    _AddressSet("fenced_ip", socket.AF_INET, nft.NFPROTO_IPV4, nft.DATA_TYPE_IPADDR, 16, 4),
    _AddressSet("fenced_ip6", socket.AF_INET6, nft.NFPROTO_IPV6, nft.DATA_TYPE_IP6ADDR, 24, 16),
)


class FirewallError(EbbtideError):
    """The nftables table could not be written or locked."""


def acquire_table_lock() -> socket.socket:
    """Bind an abstract socket, which is unique per network namespace. Two agents would overwrite each other's table."""
    lock_socket = socket.socket(socket.AF_UNIX)
    try:
        lock_socket.bind("\0ebbtide-fence")
    except OSError:
        lock_socket.close()
        raise FirewallError(
            f"another quick-terminate process on this host has locked the nftables table inet {TABLE_NAME}"
        ) from None
    return lock_socket


def set_fences(endpoints: Collection[Endpoint], stub_port: int) -> None:
    """Fence exactly `endpoints` in one transaction. It writes the whole table, which restores a flushed ruleset."""
    _commit_transaction(_encode_table(frozenset(endpoints), stub_port))


def remove_table() -> None:
    create = _encode_command(nft.NFT_MSG_NEWTABLE, NLM_F_CREATE, name=TABLE_NAME)
    _commit_transaction(create + _encode_command(nft.NFT_MSG_DELTABLE, NLM_F_ACK, name=TABLE_NAME))


def _commit_transaction(commands: bytes) -> None:
    """Only the last command may set NLM_F_ACK: the kernel queues any error ahead of that acknowledgement."""
    begin, end = nfgen_msg(), nfgen_msg()
    begin["res_id"] = end["res_id"] = NFNL_SUBSYS_NFTABLES
    try:
        send_request(
            NETLINK_NETFILTER, encode_request(begin, _BATCH_BEGIN) + commands + encode_request(end, _BATCH_END)
        )
    except OSError as error:
        hint = f"; {_HINTS_BY_ERRNO[error.errno]}" if error.errno in _HINTS_BY_ERRNO else ""
        raise FirewallError(
            f"cannot write the nftables table inet {TABLE_NAME} ({error.strerror or error}){hint}"
        ) from None


@lru_cache(maxsize=1)  # Each renewal sends the same bytes.
def _encode_table(endpoints: frozenset[Endpoint], stub_port: int) -> bytes:
    redirect = [
        genex("immediate", {"dreg": _REGISTER, "data": _wrap_value(struct.pack("!H", stub_port))}),
        genex("redir", {"reg_proto_min": _REGISTER}),
    ]
    reset = [genex("reject", {"type": _REJECT_TCP_RESET})]
    return b"".join(
        [
            _encode_command(nft.NFT_MSG_NEWTABLE, NLM_F_CREATE, name=TABLE_NAME),
            *(command for address_set in _ADDRESS_SETS for command in _encode_set(address_set, endpoints)),
            # Ahead of other tools' NAT rules, which have priority -100.
            *_encode_chain("divert", "nat", -110, redirect),
            *_encode_chain("sever", "filter", 0, reset),
            _encode_command(nft.NFT_MSG_NEWTABLE, NLM_F_ACK, name=TABLE_NAME),  # No change; it requests the reply.
        ]
    )


def _encode_set(address_set: _AddressSet, endpoints: Collection[Endpoint]) -> Iterator[bytes]:
    yield _encode_command(
        nft.NFT_MSG_NEWSET,
        NLM_F_CREATE,
        table=TABLE_NAME,
        name=address_set.name,
        id=address_set.netfilter_family,
        flags={"NFT_SET_TIMEOUT"},
        key_type=address_set.address_type << _TYPE_BITS | nft.DATA_TYPE_INET_SERVICE,
        key_len=address_set.address_length + 4,
    )
    yield _encode_command(nft.NFT_MSG_DELSETELEM, table=TABLE_NAME, set=address_set.name)
    keys = [
        socket.inet_pton(endpoint.family, endpoint.address) + struct.pack("!H2x", endpoint.port)
        for endpoint in endpoints
        if endpoint.family == address_set.family
    ]
    for start in range(0, len(keys), _ELEMENTS_PER_MESSAGE):
        elements = [
            {"attrs": [("NFTA_SET_ELEM_KEY", _wrap_value(key)), ("NFTA_SET_ELEM_TIMEOUT", FENCE_TTL_SECONDS * 1000)]}
            for key in keys[start : start + _ELEMENTS_PER_MESSAGE]
        ]
        yield _encode_command(
            nft.NFT_MSG_NEWSETELEM, NLM_F_CREATE, table=TABLE_NAME, set=address_set.name, elements=elements
        )


def _encode_chain(name: str, chain_type: str, priority: int, action: Sequence[Any]) -> Iterator[bytes]:
    hook = {"attrs": [("NFTA_HOOK_HOOKNUM", _OUTPUT_HOOK), ("NFTA_HOOK_PRIORITY", priority)]}
    yield _encode_command(nft.NFT_MSG_NEWCHAIN, NLM_F_CREATE, table=TABLE_NAME, name=name, hook=hook, type=chain_type)
    yield _encode_command(nft.NFT_MSG_DELRULE, table=TABLE_NAME, chain=name)
    for address_set in _ADDRESS_SETS:
        expressions = [*_build_match(address_set), *action]
        yield _encode_command(
            nft.NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, table=TABLE_NAME, chain=name, expressions=expressions
        )


def _build_match(address_set: _AddressSet) -> list[Any]:
    offset, length = address_set.address_offset, address_set.address_length
    return [
        *_compare_metadata(nft.Meta.NFT_META_NFPROTO, nft.Cmp.NFT_CMP_EQ, bytes([address_set.netfilter_family])),
        *_compare_metadata(nft.Meta.NFT_META_L4PROTO, nft.Cmp.NFT_CMP_EQ, bytes([socket.IPPROTO_TCP])),
        # The key of the set is the address and the port, in consecutive 32-bit registers.
        genex("payload", {"dreg": _REGISTER, "base": _NETWORK_HEADER, "offset": offset, "len": length}),
        genex("payload", {"dreg": _REGISTER + length // 4, "base": _TRANSPORT_HEADER, "offset": 2, "len": 2}),
        genex("lookup", {"sreg": _REGISTER, "set": address_set.name}),
        *_compare_metadata(nft.Meta.NFT_META_MARK, nft.Cmp.NFT_CMP_NEQ, struct.pack("=I", PROBE_MARK)),
    ]


def _compare_metadata(key: int, operator: int, value: bytes) -> list[Any]:
    return [
        genex("meta", {"dreg": _REGISTER, "key": key}),
        genex("cmp", {"sreg": _REGISTER, "op": operator, "data": _wrap_value(value)}),
    ]


def _wrap_value(value: bytes) -> dict[str, Any]:
    return {"attrs": [("NFTA_DATA_VALUE", value)]}


def _encode_command(command: int, message_flags: int = 0, **attributes: object) -> bytes:
    message = nft.AsyncNFTSocket.policy[command]()
    message["nfgen_family"] = nft.NFPROTO_INET
    message["attrs"] = [(message.name2nla(name), value) for name, value in attributes.items()]
    return encode_request(message, NFNL_SUBSYS_NFTABLES << 8 | command, message_flags)
