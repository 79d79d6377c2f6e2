"""Typed operations on a cluster through its coordinator: list nodes and queries, and read counts.

A method runs SQL only if its docstring says so.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, NamedTuple, TypeVar
from urllib.parse import quote

from .._common.clock import Clock
from .._common.errors import EbbtideError
from .._common.http import (
    HttpConnectionRefusedError,
    InvalidResponseError,
    Response,
    Transport,
    parse_host_and_port,
    send_request,
)
from .api import AccessDeniedError, CoordinatorApi, HttpStatusError, UnsupportedClusterError, translate_parse_errors
from .connection import ConnectionConfig, normalize_base_url
from .nodes import ACTIVE, ClusterMember, Node, NodeClient, NodeDiscovery
from .queries import STARTED_STATES, WAITING_STATES, JsonArrayParser, Query, TaskPlacement, parse_placement, parse_query
from .versions import EngineVersion

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_NODES_SQL = "SELECT http_uri, node_id, coordinator, state FROM system.runtime.nodes"
_TRANSACTIONS_SQL = "SELECT transaction_id FROM system.runtime.transactions"
_NODE_BEANS = ("metadata:name=DiscoveryNodeManager", "node:name=CoordinatorNodeManager")
_DRAIN_COUNT_ATTRIBUTES = ("ShuttingDownNodeCount", "DrainingNodeCount", "DrainedNodeCount")
# Presto's QueryManager bean excludes queued queries.
_QUERY_BEANS = {"trino": "execution:name=QueryManager", "presto": "dispatcher:name=DispatchManager"}
# Presto truncates the list at 1,000 entries by default. Trino ignores the parameter.
_NO_LIMIT_PARAMETER = f"limit={2**31 - 1}"


class NodeCounts(NamedTuple):
    active_count: int
    """Includes the coordinator."""
    draining_count: int


class EngineClient(NodeClient):
    """The constructor does no I/O. With `threads=1`, all requests are sequential, in the caller's thread."""

    def __init__(
        self,
        connection: ConnectionConfig,
        transport: Transport = send_request,
        clock: Clock | None = None,
        threads: int = 64,
    ) -> None:
        super().__init__(connection, transport, clock)
        if not connection.coordinator_url:
            raise EbbtideError("coordinator_url is not set. Set it to the coordinator's URL, such as http://host:8080.")
        self.url = connection.coordinator_url
        self._max_threads = threads
        self._discovery = NodeDiscovery(self.get_json)
        self._coordinator: Node | None = None
        self._is_coordinator_by_url: dict[str, bool] = {}

    def get_coordinator(self) -> Node:
        """Fetch the coordinator's current status. Compare its `process` to detect a restart."""
        try:
            if self._coordinator is None:
                self._reject_gateway()
            node = self.read_node(self.url)
        except HttpConnectionRefusedError:
            raise HttpConnectionRefusedError(
                f"{self.url} refuses connections. Is the coordinator running there?"
            ) from None
        except InvalidResponseError as error:
            raise InvalidResponseError(f"{self.url} did not return a valid coordinator status: {error}") from None
        except HttpStatusError as error:
            if error.status >= 500:
                raise
            raise UnsupportedClusterError(f"{self.url} is not a Trino or Presto coordinator: {error}.") from None
        if not node.is_coordinator:
            raise UnsupportedClusterError(
                f"{self.url} is the worker {node.node_id}. Set coordinator_url to its coordinator."
            )
        if not node.engine_version.is_supported:
            raise UnsupportedClusterError(
                f"{self.url} runs PrestoSQL {node.version}. Trino 351 is the oldest supported version."
            )
        self._coordinator = node
        return node

    def _reject_gateway(self) -> None:
        with contextlib.suppress(HttpStatusError, AccessDeniedError, InvalidResponseError):
            if isinstance(self.api.call_endpoint("GET", self.url, "/api/public/backends", None).json(), list):
                raise UnsupportedClusterError(
                    f"{self.url} is a gateway, which is not supported. Use one coordinator's own URL."
                )

    @property
    def engine_version(self) -> EngineVersion:
        return (self._coordinator or self.get_coordinator()).engine_version

    @property
    def _coordinator_api(self) -> CoordinatorApi:
        return CoordinatorApi(self.api, self.engine_version)

    def call_coordinator(self, method: str, path: str, body: str | None = None) -> Response:
        return self._coordinator_api.call_endpoint(method, path, body)

    def get_json(self, path: str) -> Any:
        return self.call_coordinator("GET", path).json()

    def map_in_parallel(
        self, action: Callable[[_Item], _Result], items: Sequence[_Item], limit: int | None = None
    ) -> list[_Result]:
        threads = min(self._max_threads, limit or self._max_threads, len(items))
        if threads <= 1:
            return [action(item) for item in items]
        with ThreadPoolExecutor(threads) as executor:
            return list(executor.map(action, items))

    def list_members(self) -> list[ClusterMember]:
        """Return the workers that the coordinator lists, in any state. Runs SQL if no endpoint lists them.

        No host other than the coordinator's is contacted.
        """
        members = self._discovery.list_members(self.engine_version.engine)
        if members:
            members = [member for member in members if member.node_id or not self._is_own_announcement(member.url)]
        if members is None or (not members and self._has_unlisted_workers()):
            members = list(self.get_node_states())
        self._reject_multiple_coordinators([member.url for member in members if member.is_coordinator])
        return [member for member in members if not member.is_coordinator]

    def _is_own_announcement(self, url: str) -> bool:
        """From Trino 477, the coordinator is listed like a worker, unless its discovery.uri is its exact address."""
        if parse_host_and_port(url)[0] != (self._coordinator or self.get_coordinator()).announced_host:
            return False
        # A worker may share the coordinator's host. Until the URL has responded, assume that it is the coordinator.
        if url not in self._is_coordinator_by_url and (node := self.probe_node(url)).process:
            self._is_coordinator_by_url[url] = node.is_coordinator
        return self._is_coordinator_by_url.get(url, True)

    def _has_unlisted_workers(self) -> bool:
        """With DNS discovery, the coordinator may serve an empty announcement list although it has workers."""
        counts = self.get_node_counts() if self.engine_version.engine == "trino" else None
        return counts is not None and counts.active_count + counts.draining_count > 1

    def list_workers(self) -> list[Node]:
        """Return each listed worker's own status, with two requests per worker."""
        nodes = self.probe_nodes(self.list_members())
        coordinator_id = (self._coordinator or self.get_coordinator()).node_id
        self._reject_multiple_coordinators(
            [self.url, *(node.url for node in nodes if node.is_coordinator and node.node_id != coordinator_id)]
        )
        return [node for node in nodes if not node.is_coordinator]

    def probe_nodes(self, members: Iterable[ClusterMember]) -> list[Node]:
        return self.map_in_parallel(lambda member: self.probe_node(member.url, member.node_id), list(members))

    @staticmethod
    def _reject_multiple_coordinators(coordinators: list[str]) -> None:
        if len(coordinators) > 1:
            raise UnsupportedClusterError(
                f"The cluster has several coordinators ({', '.join(coordinators[:5])}), which is not supported: "
                "no single coordinator lists every query."
            )

    def list_queries(self, states: Iterable[str] = WAITING_STATES + STARTED_STATES) -> list[Query]:
        """Return the queries in `states` that are visible to `user`. The coordinator silently omits the others.

        There is one request per state, because the unfiltered list includes 15 minutes of history. The default order is
        that of a query's lifecycle, so a query that changes state meanwhile is still returned.
        """
        queries_by_id = {}
        for state in states:
            is_presto_only = state == "WAITING_FOR_PREREQUISITES"
            if is_presto_only and (self.engine_version.engine != "presto" or self.engine_version.number < 256):
                continue
            queries_by_id.update(
                {query.query_id: query for query in self._fetch_query_list(f"state={state}&{_NO_LIMIT_PARAMETER}")}
            )
        return list(queries_by_id.values())

    def list_query_history(self, limit: int) -> list[Query]:
        """Return the visible queries in any state, including finished ones. Only Presto applies `limit`."""
        return self._fetch_query_list(f"limit={limit}")

    def _fetch_query_list(self, parameters: str) -> list[Query]:
        """Parse the list as it arrives: each entry has the query's SQL, up to 1 MB by default, which is discarded."""
        description = "the coordinator's list of queries"
        queries: list[Query] = []

        def add_query(entry: Any) -> None:
            with translate_parse_errors(description):
                queries.append(parse_query(entry))

        parser = JsonArrayParser(description, add_query)
        response = self._coordinator_api.call_endpoint("GET", f"/v1/query?{parameters}", consume=parser.feed)
        parser.feed(response.body)
        parser.close()
        return queries

    def get_task_placement(self, query_id: str) -> TaskPlacement:
        """Return the locations of the query's tasks. A query that has expired from the history has none."""
        try:
            body = self.call_coordinator("GET", f"/v1/query/{quote(query_id, safe='')}").body
        except HttpStatusError as error:
            if error.status != 410:
                raise
            return TaskPlacement(is_complete=True)
        with translate_parse_errors(f"the description of query {query_id}"):
            return parse_placement(body)

    def get_task_placements(self, queries: Iterable[Query]) -> dict[str, TaskPlacement]:
        """Return the placements of the started `queries` by id. Concurrency is low, as a response can be many MB."""
        ids = [query.query_id for query in queries if query.is_started]
        return dict(zip(ids, self.map_in_parallel(self.get_task_placement, ids, limit=4)))

    def kill_query(self, query_id: str, message: str) -> bool:
        """Fail the query with `message`. Return False if it had already ended."""
        try:
            self.call_coordinator("PUT", f"/v1/query/{quote(query_id, safe='')}/killed", message)
        except HttpStatusError as error:
            if error.status not in (409, 410):
                raise
            return False
        return True

    def get_query_counter(self, name: str) -> int:
        """Return how many queries of all users were `Submitted`, `Started` or `Completed` since the server started."""
        bean = _QUERY_BEANS[self.engine_version.engine]
        count = self._coordinator_api.read_integer(bean, f"{name}Queries", jmx_suffix=".TotalCount")
        if count is None:
            bean_name = self._coordinator_api.qualify_bean_names(bean)[0]
            raise InvalidResponseError(
                f"the coordinator has no JMX bean {bean_name} that counts queries; is jmx.base-name set?"
            )
        return count

    def get_required_node_count(self) -> int:
        """Return the largest node count that a query of any user is waiting for. Presto does not report it, so 0."""
        if self.engine_version.engine != "trino":
            return 0
        return self._coordinator_api.read_integer("execution:name=ClusterSizeMonitor", "RequiredWorkers") or 0

    def count_unfinished_queries(self) -> int:
        """Return an upper bound on the unfinished queries of all users.

        The RunningQueries gauge is unsuitable, because it excludes queries that are planning or finishing.
        """
        completed = self.get_query_counter("Completed")
        return self.get_query_counter("Submitted") - completed

    def get_node_counts(self) -> NodeCounts | None:
        """Return the scheduler's node counts, or None if the coordinator does not expose them."""
        bean = self._coordinator_api.read_attributes(_NODE_BEANS, ["ActiveNodeCount", *_DRAIN_COUNT_ATTRIBUTES])
        if not bean:
            return None
        with translate_parse_errors("the count of nodes"):
            return NodeCounts(
                int(bean["ActiveNodeCount"]), sum(int(bean.get(name, 0)) for name in _DRAIN_COUNT_ATTRIBUTES)
            )

    def get_node_states(self) -> dict[ClusterMember, str]:
        """Return the scheduler's state of each node, by SQL. Raises `HttpError` if the query queue is full."""
        with translate_parse_errors("system.runtime.nodes"):
            rows = self.run_sql(_NODES_SQL)
            states = {
                ClusterMember(normalize_base_url(url), node_id, is_coordinator): state.lower()
                for url, node_id, is_coordinator, state in rows
            }
        coordinators = [member.url for member, state in states.items() if member.is_coordinator and state == ACTIVE]
        if not coordinators:
            raise InvalidResponseError("system.runtime.nodes omits the coordinator, so it may omit workers too")
        self._reject_multiple_coordinators(coordinators)
        return states

    def list_transaction_ids(self) -> set[str]:
        """Return the ids of all users' open transactions, by SQL. Access control does not filter this table."""
        with translate_parse_errors("system.runtime.transactions"):
            transaction_ids = {str(transaction_id) for (transaction_id,) in self.run_sql(_TRANSACTIONS_SQL)}
        if not transaction_ids:
            raise InvalidResponseError(
                "system.runtime.transactions omits the transaction that reads it, so it may omit others"
            )
        return transaction_ids

    def run_sql(self, sql: str) -> list[Any]:
        """Return all rows of `sql`, or raise `QueryFailedError`.

        The query is canceled with `HttpError` if it is blocked after 3 s, or unfinished after `request_timeout`.
        """
        return self._coordinator_api.execute_statement(sql, self._is_blocked)

    def _is_blocked(self, query_state: str) -> bool:
        """A query is also WAITING_FOR_RESOURCES while it is analyzed, so that state blocks only without workers."""
        if query_state != "WAITING_FOR_RESOURCES":
            return query_state in WAITING_STATES
        with contextlib.suppress(AccessDeniedError):
            counts = self.get_node_counts()
            return counts is None or counts.active_count <= 1
        return True
