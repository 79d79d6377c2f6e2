"""AWS wire protocols, driven by botocore's service models, against which every request and response is validated."""

import json
import re
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import botocore.session
from botocore import xform_name
from botocore.validate import validate_parameters

from tests.fakes.cloud import FakeApiError, FakeCloud
from tests.fakes.server import FakeResponse

_SERVICES = {"elasticmapreduce": "emr", "ec2": "ec2", "autoscaling": "autoscaling", "iam": "iam", "sts": "sts"}
_SCALAR_PARSERS = {"integer": int, "long": int, "double": float, "boolean": lambda text: text == "true"}


@cache
def _load_service_model(service):
    return botocore.session.get_session().get_service_model(service)


class AwsProtocol(FakeCloud):
    """Dispatches an API call to the method `SERVICE_OPERATION`, such as `emr_list_instances`, with keyword arguments.

    Timestamps are seconds since the epoch. Other requests, such as S3's, are dispatched to `route` methods.
    """

    @property
    def environment(self):
        return {"AWS_ENDPOINT_URL": self.url}

    def handle_request(self, request):
        scope = re.search(r"Credential=[^,]*/([^/]+)/aws4_request", request.headers.get("Authorization", ""))
        if not scope or scope[1] not in _SERVICES:
            return super().handle_request(request)
        model = _load_service_model(_SERVICES[scope[1]])
        operation, parameters = _parse_request(model, request)
        _validate_shape(parameters, operation.input_shape)
        method = getattr(self, f"{model.service_name}_{xform_name(operation.name)}")

        def invoke_handler():
            if self.permissions is not None and f"{scope[1]}:{operation.name}" not in self.permissions:
                raise FakeApiError("AccessDeniedException", f"User is not authorized to perform {operation.name}")
            return method(**parameters) or {}

        try:
            response = self.perform_operation(operation.name, parameters, invoke_handler)
        except FakeApiError as error:
            return FakeResponse(error.status, _encode_error(model.protocol, error))
        return _encode_response(model.protocol, operation, response)


def _validate_shape(value, shape):
    validate_parameters(value, shape)
    _validate_enums(value, shape)


def _validate_enums(value, shape):
    if shape.type_name == "structure":
        for name, member in value.items():
            _validate_enums(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            _validate_enums(member, shape.member)
    elif shape.type_name == "string":
        assert not shape.enum or value in shape.enum, f"{value} is not a valid {shape.name}"


def _parse_request(model, request):
    if model.protocol == "json":
        return model.operation_model(request.headers["X-Amz-Target"].rpartition(".")[2]), request.json()
    tree = {}
    for key, value in parse_qsl(request.body.decode(), keep_blank_values=True):
        *parents, leaf = key.replace(".member.", ".").split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    operation = model.operation_model(tree.pop("Action"))
    del tree["Version"]
    return operation, _decode_form(tree, operation.input_shape)


def _decode_form(tree, shape):
    if shape.type_name == "structure":
        names = {member.serialization.get("name", name).lower(): name for name, member in shape.members.items()}
        return {names[key.lower()]: _decode_form(tree[key], shape.members[names[key.lower()]]) for key in tree}
    if shape.type_name == "list":
        return [_decode_form(tree[index], shape.member) for index in tree]
    return _SCALAR_PARSERS.get(shape.type_name, str)(tree)


def _encode_response(protocol, operation, response):
    if operation.output_shape:
        _validate_shape(_convert_timestamps(response, operation.output_shape), operation.output_shape)
    if protocol == "json":
        return json.dumps(response)
    content = _encode_xml(response, operation.output_shape) if operation.output_shape else ""
    if protocol == "query":
        content = f"<{operation.name}Result>{content}</{operation.name}Result>"
    return f"<{operation.name}Response>{content}</{operation.name}Response>"


def _convert_timestamps(value, shape):
    if shape.type_name == "structure":
        return {name: _convert_timestamps(member, shape.members[name]) for name, member in value.items()}
    if shape.type_name == "list":
        return [_convert_timestamps(member, shape.member) for member in value]
    return datetime.fromtimestamp(value, UTC) if shape.type_name == "timestamp" else value


def _encode_xml(value, shape):
    def encode_element(name, content, member):
        name = member.serialization.get("name", name)
        return f"<{name}>{_encode_xml(content, member)}</{name}>"

    if shape.type_name == "structure":
        return "".join(encode_element(name, content, shape.members[name]) for name, content in value.items())
    if shape.type_name == "list":
        return "".join(encode_element("member", content, shape.member) for content in value)
    if shape.type_name == "timestamp":
        return _convert_timestamps(value, shape).isoformat()
    return escape(value) if isinstance(value, str) else json.dumps(value)


def _encode_error(protocol, error):
    if protocol == "json":
        return json.dumps({"__type": error.code, "Message": error.message})
    content = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    return (
        f"<Response><Errors>{content}</Errors></Response>"
        if protocol == "ec2"
        else f"<ErrorResponse>{content}</ErrorResponse>"
    )
