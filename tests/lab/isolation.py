"""Prevents tests and their subprocesses from reaching real clouds and metadata services."""

import ipaddress
import os
import socket
import sys

UNREACHABLE_ENDPOINT = "127.0.0.1:9"
ISOLATED_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "fake",
    "AWS_SECRET_ACCESS_KEY": "fake-secret-access-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{UNREACHABLE_ENDPOINT}",
    "AWS_ENDPOINT_URL": f"http://{UNREACHABLE_ENDPOINT}",
    "CLOUDSDK_CONFIG": os.devnull,
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"http://{UNREACHABLE_ENDPOINT}/",
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_DATAPROC": f"http://{UNREACHABLE_ENDPOINT}/",
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_MONITORING": f"http://{UNREACHABLE_ENDPOINT}/",
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"http://{UNREACHABLE_ENDPOINT}/",
    "GCE_METADATA_HOST": UNREACHABLE_ENDPOINT,
    "GCE_METADATA_IP": UNREACHABLE_ENDPOINT,
    "GCE_METADATA_ROOT": UNREACHABLE_ENDPOINT,
    "NO_GCE_CHECK": "true",
}
_CREDENTIAL_PREFIXES = ("AWS_SESSION", "AWS_PROFILE", "AWS_CONTAINER", "AWS_WEB", "AWS_ENDPOINT", "GOOGLE_", "GCP_")
_THREAD_NAMESPACE_PATH = "/proc/thread-self/ns/net"


def isolate_environment():
    for name in [name for name in os.environ if name.startswith(_CREDENTIAL_PREFIXES)]:
        del os.environ[name]
    os.environ.update(ISOLATED_ENVIRONMENT)
    initial_namespace = os.readlink(_THREAD_NAMESPACE_PATH)

    def reject_external_connection(event, arguments):
        if event != "socket.connect" or arguments[0].family not in (socket.AF_INET, socket.AF_INET6):
            return
        host = arguments[1][0]
        if host == "localhost" or os.readlink(_THREAD_NAMESPACE_PATH) != initial_namespace:
            return
        if not ipaddress.ip_address(host).is_loopback:
            raise AssertionError(f"a test tried to connect to {host}, which is neither loopback nor a lab network")

    sys.addaudithook(reject_external_connection)
