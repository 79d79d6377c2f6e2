from tests.unit.host.fixtures import lay_out, start_stand_in  # noqa: F401
