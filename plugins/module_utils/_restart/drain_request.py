"""Send a drain's state change from the worker's own host, with the cluster's internal token.

The token needs no access rule. Neither it nor the secret leaves this host. The preconditions and the verification are
left to the drain procedure on the coordinator's host.
"""

from __future__ import annotations

from urllib.parse import urlsplit

from .._common.errors import EbbtideError
from .._drain.preconditions import reject_coordinator
from .._engine.api import AccessDeniedError
from .._engine.connection import normalize_base_url
from .._engine.nodes import DRAIN_STATES, Node, NodeClient
from .._host.local_node import LocalNode
from .local_engine import build_local_url, create_local_client, read_effective_settings

_SHARED_SECRET_PROPERTY = "internal-communication.shared-secret"


def authenticate_locally(node: LocalNode, announced_url: str, node_id: str | None) -> tuple[NodeClient, Node]:
    """Return a client that may change the state of this host's worker, and that worker. Changes nothing.

    The scheme and port come from `announced_url`, because the files may have changed since the engine started.
    """
    settings, url_parts = read_effective_settings(node), urlsplit(normalize_base_url(announced_url))
    url = build_local_url(settings, url_parts.scheme, url_parts.port or 0)
    worker = create_local_client().read_node(url)
    if node_id not in (None, worker.node_id):
        raise EbbtideError(f"{url} on this host is node {worker.node_id}, not {node_id}.")
    reject_coordinator(worker)
    # Without a shared secret the key is node.environment. That also covers a secret added since the start.
    for secret in filter(None, (settings.get(_SHARED_SECRET_PROPERTY), worker.environment)):
        client = create_local_client(secret)
        try:
            client.check_shutdown_permission(worker)
        except AccessDeniedError:
            continue
        return client, worker
    raise AccessDeniedError(
        f"{url} rejected the node's internal token. Either {_SHARED_SECRET_PROPERTY} has changed since the engine "
        "started, it comes from a secrets provider other than ENV, or this engine accepts no internal token for a "
        "state change."
    )


def request_drain_locally(node: LocalNode, announced_url: str, node_id: str) -> bool:
    """Request a drain of this host's worker, and return whether its state changed."""
    client, worker = authenticate_locally(node, announced_url, node_id)
    client.request_drain(worker)
    return worker.state not in DRAIN_STATES
