"""The Trino and Presto versions that the lab installs from conda-forge."""

from dataclasses import dataclass
from functools import cached_property

from tests.lab.packages import install_conda_prefix


@dataclass(frozen=True)
class EngineDistribution:
    name: str
    version: str
    main_class: str
    plugins: tuple[str, ...]

    @cached_property
    def prefix(self):
        return install_conda_prefix(f"{self.name}-{self.version}", f"{self.name}-server={self.version}")

    @property
    def java(self):
        return self.prefix / "bin" / "java"

    @property
    def install_dir(self):
        return self.prefix / "opt" / f"{self.name}-server"

    @property
    def header_prefix(self):
        return f"X-{self.name.title()}"

    @property
    def hive_plugin(self):
        """The name of the Hive plugin, which is also the connector name."""
        return "hive-hadoop2" if self.name == "presto" else "hive"

    def __str__(self):
        return self.name


TRINO = EngineDistribution("trino", "434", "io.trino.server.TrinoServer", ("tpch", "blackhole", "exchange-filesystem"))
PRESTO = EngineDistribution("presto", "0.284", "com.facebook.presto.server.PrestoServer", ("tpch", "blackhole"))
ENGINES = (TRINO, PRESTO)
