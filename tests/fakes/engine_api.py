"""The simulated cluster's REST API, as a transport for `EngineClient`.

Responses have the formats of Trino 434 and Presto 0.284; those of other versions follow the engines' source code.
"""

import json
from urllib.parse import parse_qs, unquote, urlsplit

from ansible_collections.ebbtide.trino.plugins.module_utils._common.http import (
    HttpConnectionRefusedError,
    HttpTimeoutError,
    Response,
)
from tests.fakes import engine_json, engine_sql


class SimulatedEngineApi:
    def __init__(self, cluster):
        self.cluster = cluster
        self.requests = []
        self.statement_count = 0
        self._pending_results = {}

    def __call__(self, request):
        self.requests.append(request)
        parts = urlsplit(request.url)
        if self.cluster.response_delay and request.url.startswith(self.cluster.url):
            self.cluster.clock.sleep(self.cluster.response_delay)
        with self.cluster.synchronize_time() as now:
            node = self.cluster.nodes_by_url.get(f"{parts.scheme}://{parts.netloc}")
            if node is None or node.unresponsive:
                raise HttpTimeoutError(f"{request.url} did not answer within {request.timeout:g} s")
            if not node.running:
                raise HttpConnectionRefusedError(f"{request.url} refuses connections")
            status, body = self._route_request(node, request, unquote(parts.path), parse_qs(parts.query), now)
        return Response(status, (json.dumps(body) if status == 200 and parts.path != "/metrics" else body).encode())

    def _route_request(self, node, request, path, parameters, now):
        cluster = self.cluster
        if path == "/v1/status":
            return 200, engine_json.build_node_status(node, now)
        if path == "/v1/info":
            return 200, {**engine_json.build_node_info(node, now), "starting": node.starting}
        if (request.method, path) == ("GET", "/v1/info/state"):
            return 200, node.state
        if not path.startswith(("/v1/", "/metrics")) or not (node.coordinator or path == "/v1/info/state"):
            return 404, ""
        headers = {name.lower(): value for name, value in request.headers.items()}
        if not cluster.is_presto and not headers.keys() & {"x-trino-user", "authorization"}:
            return 401, "Basic authentication or X-Trino-User must be sent"
        if node.coordinator and cluster.login and headers.get("x-trino-user", cluster.login) != cluster.login:
            return 403, "Management only resource"
        if path == "/v1/info/state":
            return self._change_state(node, json.loads(request.body))
        if path.startswith("/v1/statement"):
            return self._handle_statement(request, path, parameters)
        if path.startswith("/v1/query"):
            return self._handle_query(request, path.split("/")[3:], parameters, now)
        return self._handle_management(path, parameters) if cluster.may_read_system_information else (403, "")

    def _change_state(self, node, requested_state):
        cluster = self.cluster
        if node.starting:
            return 503, "Trino server is still initializing"
        if not node.may_change_state:
            return 403, ""
        allowed_sources = {"SHUTTING_DOWN": ("ACTIVE", "SHUTTING_DOWN", "DRAINING", "DRAINED")}
        if cluster.is_trino_at_least(468):
            allowed_sources |= {"DRAINING": ("ACTIVE", "DRAINING"), "ACTIVE": ("ACTIVE", "DRAINING", "DRAINED")}
        # The first version that returns 500 instead of 400 for an unknown state is only approximately known.
        if (
            requested_state not in (*allowed_sources, "ACTIVE")
            and cluster.is_trino_at_least(460)
            and not cluster.is_trino_at_least(477)
        ):
            return 500, "Cannot deserialize value of type `io.trino.metadata.NodeState`"
        if node.state not in allowed_sources.get(requested_state, ()):
            return 400, f"Invalid state transition to {requested_state}"
        if node.coordinator:
            return 500, "Cannot shutdown coordinator"
        if (node.state, requested_state) == ("DRAINED", "SHUTTING_DOWN"):
            node.kill()
        elif node.state != requested_state:
            cluster.change_state(node, requested_state)
        return 200, None

    def _handle_statement(self, request, path, parameters):
        cluster = self.cluster
        self.statement_count += request.method == "POST"
        if request.method == "DELETE":
            return 204, ""
        if cluster.queue_is_full:
            if request.method == "GET":
                cluster.clock.sleep(1)
            return 200, {"nextUri": f"{cluster.url}/v1/statement/queued/1", "stats": {"state": "QUEUED"}}
        if request.method == "GET":
            has_slug = parameters.get("slug") == ["secret"]
            return (200, self._pending_results.pop(path)) if has_slug and path in self._pending_results else (404, "")
        result = engine_sql.execute_statement(cluster, request.body.decode(), self.statement_count)
        if not cluster.is_presto:
            return 200, result
        path = f"/v1/statement/queued/{self.statement_count}"
        self._pending_results[path] = result
        return 200, {"nextUri": f"{cluster.url}{path}?slug=secret", "stats": {"state": "WAITING_FOR_PREREQUISITES"}}

    def _handle_query(self, request, path_segments, parameters, now):
        cluster = self.cluster

        def is_visible(query):
            return cluster.visible_users is None or query.user in cluster.visible_users

        if not path_segments:
            state = parameters.get("state", [None])[0]
            if state == "WAITING_FOR_PREREQUISITES" and not cluster.is_presto:
                return 500, "No enum constant"
            queries = [
                query for query in cluster.list_known_queries() if state in (None, query.state) and is_visible(query)
            ]
            limit = int(parameters.get("limit", [1000])[0]) if cluster.is_presto else None
            return 200, [engine_json.build_query_summary(cluster, query, now) for query in queries[:limit]]
        query = next(
            (query for query in reversed(cluster.list_known_queries()) if query.query_id == path_segments[0]), None
        )
        if query is None:
            return 410, ""
        if not is_visible(query):
            return 403, ""
        if path_segments[1:] != ["killed"]:
            return 200, engine_json.build_query_detail(cluster, query, now)
        if query.is_done:
            return 409, ""
        query.set_final_state("FAILED", request.body.decode())
        return 202, ""

    def _handle_management(self, path, parameters):
        cluster = self.cluster
        if path.startswith("/v1/service/") and cluster.discovery == "services":
            is_engine_service = path.endswith("presto" if cluster.is_presto else "trino")
            nodes = [cluster.coordinator, *cluster.list_announced_workers()] if is_engine_service else []
            return 200, {
                "environment": "lab",
                "services": [engine_json.build_service_announcement(node) for node in nodes],
            }
        if path == "/v1/announce" and cluster.discovery == "announce":
            # The coordinator is also listed, unless its discovery.uri is identical to its own address.
            return 200, [cluster.url, *(node.url for node in cluster.list_announced_workers())]
        if path == "/v1/announce" and cluster.discovery == "dns":
            return 200, []
        if path == "/metrics" and cluster.is_trino_at_least(407):
            return 200, engine_json.format_metrics(cluster, parameters["name[]"])
        if not path.startswith("/v1/jmx/mbean/") or cluster.is_trino_at_least(480):
            return 404, ""
        name, _, attribute = path.removeprefix("/v1/jmx/mbean/").partition("/")
        bean = engine_json.build_mbeans(cluster).get(name)
        if bean is None:
            return 500, f"javax.management.InstanceNotFoundException: {name}"
        attributes = [{"name": key, "value": value} for key, value in bean.items()]
        return 200, bean[attribute] if attribute else {"objectName": name, "attributes": attributes}
