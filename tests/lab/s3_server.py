"""Runs moto's S3 server: `python -m tests.lab.s3_server ADDRESS PORT`."""

import sys

from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, run_simple


class RequestHandler(WSGIRequestHandler):
    def handle_expect_100(self):
        """Send nothing: werkzeug also sends `100 Continue`, and Trino's SDK parses a second one as the response."""
        return True


if __name__ == "__main__":
    run_simple(sys.argv[1], int(sys.argv[2]), create_backend_app("s3"), threaded=True, request_handler=RequestHandler)
