from tests.unit.host.fixtures import create_installation, start_engine_stub  # noqa: F401
