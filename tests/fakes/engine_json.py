"""Builds the simulated cluster's response bodies for each engine version."""

import re
from collections import Counter

_DURATION_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1), ("ms", 0.001))


def format_duration(seconds):
    unit, size = next(((unit, size) for unit, size in _DURATION_UNITS if seconds >= size), _DURATION_UNITS[-1])
    return f"{seconds / size:.2f}{unit}"


def build_node_info(node, now):
    return {
        "nodeVersion": {"version": node.version or node.cluster.version},
        "environment": node.environment,
        "coordinator": node.coordinator,
        "uptime": format_duration(now - node.start_time),
    }


def build_node_status(node, now):
    pool = {"maxBytes": node.memory_bytes, "reservedBytes": node.reserved_bytes}
    return {
        **build_node_info(node, now),
        "nodeId": node.node_id,
        "internalAddress": node.address,
        "memoryInfo": {"pool": pool} if node.cluster.is_trino_at_least(369) else {"pools": {"general": pool}},
        "processors": node.processors,
        **dict.fromkeys(("processCpuLoad", "systemCpuLoad"), node.cpu_load * (100 if node.native else 1)),
        "nonHeapUsed": 0 if node.native else 2**27,
    }


def build_service_announcement(node):
    properties = {"coordinator": str(node.coordinator).lower(), node.cluster.scheme: node.url}
    return {"nodeId": node.node_id, "properties": properties}


def build_mbeans(cluster):
    states = Counter(cluster.scheduler_states.values())
    nodes = {"ActiveNodeCount": states["ACTIVE"] + 1, "ShuttingDownNodeCount": states["SHUTTING_DOWN"]}
    if cluster.is_trino_at_least(468):
        nodes |= {"DrainingNodeCount": states["DRAINING"], "DrainedNodeCount": states["DRAINED"]}
    unfinished = cluster.list_unfinished_queries()
    queries = {
        "SubmittedQueries.TotalCount": cluster.submitted_count,
        "StartedQueries.TotalCount": cluster.submitted_count - sum(query.start_time is None for query in unfinished),
        "CompletedQueries.TotalCount": cluster.submitted_count - len(unfinished),
    }
    if cluster.is_presto:
        names = (
            "com.facebook.presto.metadata:name=DiscoveryNodeManager",
            "com.facebook.presto.dispatcher:name=DispatchManager",
        )
    elif cluster.is_trino_at_least(477):
        names = "trino.node:name=CoordinatorNodeManager", "trino.execution:name=QueryManager"
    else:
        names = "trino.metadata:name=DiscoveryNodeManager", "trino.execution:name=QueryManager"
    waiting = [query for query in unfinished if query.state == "WAITING_FOR_RESOURCES"]
    monitor = {"RequiredWorkers": max(map(cluster.get_required_workers, waiting), default=0)}
    trino_beans = {} if cluster.is_presto else {"trino.execution:name=ClusterSizeMonitor": monitor}
    return {names[0]: nodes, names[1]: queries, **trino_beans, **cluster.beans}


def format_metrics(cluster, requested_names):
    lines = []
    for bean, attributes in build_mbeans(cluster).items():
        for attribute, value in attributes.items():
            metric_type, number = ("counter", value) if attribute.endswith(".TotalCount") else ("gauge", float(value))
            name = re.sub(r"\W+", "_", f"{bean}_{attribute.removesuffix('.TotalCount')}")
            lines += [f"# TYPE {name} {metric_type}", f"{name} {number}"] * (name in requested_names)
    return "\n".join([*lines, "# EOF\n"])


def build_query_summary(cluster, query, now):
    running = query.state == "RUNNING"
    return {
        "queryId": query.query_id,
        "state": query.state,
        "scheduled": running and now - query.start_time >= query.last_stage_after,
        "self": f"{cluster.url}/v1/query/{query.query_id}",
        "queryType": "INSERT" if query.output_catalog else "SELECT",
        "query": "SELECT 'a secret'",
        "session": {"user": query.user, "systemProperties": query.session, "transactionId": query.transaction_id},
        "resourceGroupId": query.resource_group.split("."),
        "queryStats": {
            "elapsedTime": format_duration(now - query.create_time),
            "totalCpuTime": format_duration((now - query.start_time) * query.running_drivers if running else 0),
            "totalMemoryReservation": "1.50MB",
            "runningDrivers": query.running_drivers * running,
            "queuedDrivers": query.queued_drivers * running,
            "fullyBlocked": False,
        },
        **({"retryPolicy": query.retry_policy} if cluster.is_trino_at_least(380) else {}),
    }


def build_query_detail(cluster, query, now):
    """Return the query's details with two stages, in the format of the cluster's version."""
    if query.start_time is None:
        return build_query_summary(cluster, query, now)
    is_last_stage_pending = now - query.start_time < query.last_stage_after
    tasks = [_build_task(cluster, query, worker, now, is_last_stage_pending) for worker in query.workers]
    last_stage = {
        "state": "PLANNED" if is_last_stage_pending else "RUNNING",
        "tasks": [] if is_last_stage_pending else tasks,
    }
    first_stage = {"state": "RUNNING", "tasks": tasks}
    if cluster.is_presto:
        last_stage = {"plan": _create_plan(query.connector, "0"), "latestAttemptExecutionInfo": last_stage}
        first_stage = {"plan": _create_plan("tpch", "1"), "latestAttemptExecutionInfo": first_stage}
    else:
        last_stage["tables"] = _build_tables(cluster, query.connector, "0")
        first_stage["tables"] = _build_tables(cluster, "tpch", "1")
    if cluster.is_trino_at_least(477):
        stages = {"stages": {"outputStageId": "0", "stages": [{**last_stage, "subStages": ["1"]}, first_stage]}}
    else:
        stages = {"outputStage": {**last_stage, "subStages": [{**first_stage, "subStages": []}]}}
    table = {"connectorId" if cluster.is_presto else "catalogName": query.output_catalog, "schema": "s", "table": "t"}
    return {**build_query_summary(cluster, query, now), **stages, **({"output": table} if query.output_catalog else {})}


def _create_plan(connector, node_id):
    return {"root": {"id": node_id, "table": {"connectorId": "a", "connectorHandle": {"@type": connector}}}}


def _build_tables(cluster, connector, node_id):
    table_fields = {"connectorName": connector, "tableName": "a.b.c"}
    return {
        node_id: {
            **(table_fields if cluster.is_trino_at_least(434) else {"tableName": f"{connector}.b.c"}),
            "predicate": {},
        }
    }


def _build_task(cluster, query, worker, now, is_last_stage_pending):
    # Until the last stage starts, only the first worker has a running task.
    running = (
        query.needs_worker(worker, now)
        and not query.is_done
        and not (is_last_stage_pending and worker is not query.workers[0])
    )
    task_status = {"self": f"{worker.url}/v1/task/{query.query_id}.0.0", "state": "RUNNING" if running else "FINISHED"}
    node = {"nodeId": worker.node_id}
    task = {"taskStatus": task_status, **node} if cluster.is_presto else {"taskStatus": task_status | node}
    return {**task, "noMoreSplits": ["1"] if now - query.start_time < query.assigns_splits_for else ["0", "1"]}
