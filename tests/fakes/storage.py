"""A fake of the upload APIs of S3 and Cloud Storage. `objects` maps `bucket/key` to the content."""

import base64
import hashlib

from tests.fakes.server import FakeResponse, FakeServer, route


class FakeStorage(FakeServer):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.objects, self._metadata = {}, {}

    @property
    def environment(self):
        return {"AWS_ENDPOINT_URL": self.url, "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": self.url}

    @route("PUT", "/(?P<name>.+)")
    def put_object(self, request, name):
        self.objects[name] = request.body
        self._metadata[name] = {key: value for key, value in request.headers.items() if key.startswith("x-amz-meta-")}
        return b""

    @route("HEAD", "/(?P<name>.+)")
    def head_object(self, request, name):
        return FakeResponse(200, headers=self._metadata[name]) if name in self.objects else FakeResponse(404)

    @route("POST", "/upload/storage/v1/b/(?P<bucket>[^/]+)/o")
    def insert_gcs_object(self, request, bucket):
        assert request.query["uploadType"] == "media"
        self.objects[f"{bucket}/{request.query['name']}"] = request.body
        return self.get_gcs_object(request, bucket, request.query["name"])

    @route("GET", "/storage/v1/b/(?P<bucket>[^/]+)/o/(?P<key>.+)")
    def get_gcs_object(self, request, bucket, key):
        if f"{bucket}/{key}" not in self.objects:
            return FakeResponse(404, {"error": {"code": 404, "message": "No such object"}})
        return {"md5Hash": base64.b64encode(hashlib.md5(self.objects[f"{bucket}/{key}"]).digest()).decode()}
