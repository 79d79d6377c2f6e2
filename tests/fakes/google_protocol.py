"""Google's REST APIs, driven by their discovery documents, against which every request and response is validated."""

import json
import re
from functools import cache
from importlib.resources import files
from urllib.parse import parse_qs

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from tests.fakes.cloud import FakeApiError, FakeCloud
from tests.fakes.server import FakeResponse, route

_API_VERSIONS = {"compute": "v1", "dataproc": "v1", "monitoring": "v3", "storage": "v1"}
_JSON_TYPES = {"string": str, "integer": int, "number": int | float, "boolean": bool, "array": list, "object": dict}


@cache
def _load_discovery_document(service):
    name = f"discovery_cache/documents/{service}.{_API_VERSIONS[service]}.json"
    return json.loads(files("googleapiclient").joinpath(name).read_bytes())


@cache
def _get_private_key():
    return rsa.generate_private_key(65537, 2048)


def handle_api_method(method_id, permission=None):
    """Register the handler of `method_id`, such as `dataproc.projects.regions.clusters.get`.

    It receives the path variables and query parameters as keyword arguments, and `body` if the method has one.
    The caller must have `permission`, unless that is None.
    """

    def decorate(function):
        function.api_method = (method_id, permission)
        return function

    return decorate


class _ApiMethod:
    def __init__(self, method_id, permission, handler):
        self.id, self.permission, self.handler = method_id, permission, handler
        service, *resources, name = method_id.split(".")
        self.document = resource = _load_discovery_document(service)
        for part in resources:
            resource = resource["resources"][part]
        self.spec = resource["methods"][name]
        path = self.document["servicePath"] + self.spec.get("flatPath", self.spec["path"])
        self.path = re.compile("/" + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path))

    def parse_arguments(self, request):
        declared = self.spec["parameters"]
        for name, value in request.query.items():
            choices = (declared | self.document["parameters"])[name].get("enum")
            assert not choices or value in choices, f"{value} is not a valid {name}"
        required = {name for name, spec in declared.items() if spec.get("required") and spec["location"] == "query"}
        assert required <= set(request.query), f"{self.id} requires the parameters {required}"
        arguments = self.path.fullmatch(request.path).groupdict() | request.query
        if "request" in self.spec:
            arguments["body"] = self.validate_value(request.json(), self.spec["request"])
        return arguments

    def validate_value(self, value, schema):
        schema = self.document["schemas"][schema["$ref"]] if "$ref" in schema else schema
        assert isinstance(value, _JSON_TYPES.get(schema["type"], object)), f"{value!r} is not of type {schema['type']}"
        assert value in schema.get("enum", [value]), f"{value} is not among {schema['enum']}"
        if schema["type"] == "object":
            for name, member in value.items():
                self.validate_value(member, schema.get("additionalProperties") or schema["properties"][name])
        elif schema["type"] == "array":
            for member in value:
                self.validate_value(member, schema["items"])
        return value


class GoogleProtocol(FakeCloud):
    """Dispatches API calls to `handle_api_method` methods, and other requests to `route` methods.

    An operation's name is its method id.
    """

    project, token = "lab-project", "fake-access-token"

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        members = {name: member for cls in type(self).__mro__ for name, member in vars(cls).items()}
        self._methods = [
            _ApiMethod(*member.api_method, getattr(self, name))
            for name, member in members.items()
            if hasattr(member, "api_method")
        ]

    @property
    def environment(self):
        """The endpoint overrides. A client also needs `credentials`, a service account key or the metadata token."""
        overrides = {f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service.upper()}": f"{self.url}/" for service in _API_VERSIONS}
        return overrides | {"GCE_METADATA_HOST": f"{self.address}:{self.port}"}

    @property
    def credentials(self):
        return {"project": self.project, "access_token": self.token}

    def create_service_account_key(self):
        pem = _get_private_key().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return {
            "type": "service_account",
            "project_id": self.project,
            "client_email": f"ebbtide@{self.project}.iam.gserviceaccount.com",
            "private_key": pem.decode(),
            "token_uri": f"{self.url}/token",
        }

    @route("POST", "/token")
    def exchange_assertion(self, request):
        public_key = _get_private_key().public_key()
        pem = public_key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        jwt.decode(parse_qs(request.body.decode())["assertion"][0], pem)
        return {"access_token": self.token, "expires_in": 3600}

    @route("GET", "/computeMetadata/v1/instance/service-accounts/(?P<account>[^/]+)/(?:token)?")
    def get_instance_service_account(self, request, account):
        return {"email": account, "scopes": [], "access_token": self.token, "expires_in": 3600}

    def handle_request(self, request):
        for method in self._methods:
            if method.spec["httpMethod"] == request.method and method.path.fullmatch(request.path):
                try:
                    return method.validate_value(self._call_method(method, request), method.spec["response"])
                except FakeApiError as api_error:
                    error = {"code": api_error.status, "status": api_error.code, "message": api_error.message}
                    return FakeResponse(api_error.status, {"error": error})
        return super().handle_request(request)

    def _call_method(self, method, request):
        arguments = method.parse_arguments(request)

        def invoke_handler():
            if request.headers["Authorization"] != f"Bearer {self.token}":
                raise FakeApiError("UNAUTHENTICATED", "Request had invalid authentication credentials.", 401)
            if self.permissions is not None and method.permission not in {None, *self.permissions}:
                raise FakeApiError(
                    "PERMISSION_DENIED", f"Permission '{method.permission}' denied on the resource.", 403
                )
            return method.handler(**arguments)

        return self.perform_operation(method.id, arguments, invoke_handler)
