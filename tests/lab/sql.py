"""A minimal client for the statement protocol of Trino and Presto."""

import json
import time
import urllib.request


class QueryFailedError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['errorName']}: {error['message']}")
        self.error = error
        self.stack_summary = "".join(f" at {frame}" for frame in error.get("failureInfo", {}).get("stack", [])[:3])


def run_query(node, sql, user="lab", session=None, headers=None, read_delay=0.0, on_page=None):
    """Run `sql` on `node` and return all rows.

    `read_delay` is the seconds to sleep after each page of data. `on_page` is called with each response.
    """
    prefix = node.engine.header_prefix
    headers = {f"{prefix}-User": user, **(headers or {})}
    if session:
        headers[f"{prefix}-Session"] = ",".join(f"{name}={value}" for name, value in session.items())
    url, body, rows = f"{node.url}/v1/statement", sql.encode(), []
    while url:
        request = urllib.request.Request(url, body, headers)
        with urllib.request.urlopen(request, timeout=120, context=node.tls) as response:
            page = json.load(response)
        if on_page:
            on_page(page)
        if "error" in page:
            raise QueryFailedError(page["error"])
        rows += page.get("data", [])
        if "data" in page:
            time.sleep(read_delay)
        url, body = page.get("nextUri"), None
    return rows
