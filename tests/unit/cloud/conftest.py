from tests.unit.cloud.fixtures import auto_scaling, aws, clock, dataproc, emr, google, provider

__all__ = ["auto_scaling", "aws", "clock", "dataproc", "emr", "google", "provider"]
