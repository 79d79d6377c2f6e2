from tests.unit.cloud.fixtures import aws, clock, google

__all__ = ["aws", "clock", "google"]
