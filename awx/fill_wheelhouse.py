"""Download every wheel that an agent can need into one directory, for controllers and nodes with no package index."""

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.module_utils._install.deployment import ALL_REQUIREMENTS
from ansible_collections.ebbtide.trino.plugins.module_utils._install.release import MIN_GLIBC_VERSION, TargetPlatform
from ansible_collections.ebbtide.trino.plugins.plugin_utils._packaging.wheels import fetch_wheels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--python", nargs="+", default=["3.9", "3.10", "3.11", "3.12", "3.13"], help="node versions")
    parser.add_argument("--machine", nargs="+", default=["x86_64", "aarch64"])
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for python_version, architecture in itertools.product(options.python, options.machine):
        print(f"Python {python_version} on {architecture}", flush=True)
        with tempfile.TemporaryDirectory() as download_directory:
            for wheel in fetch_wheels(
                ALL_REQUIREMENTS,
                TargetPlatform(python_version, architecture, MIN_GLIBC_VERSION),
                Path(download_directory),
                None,
            ):
                shutil.copy(wheel, options.output_directory)


if __name__ == "__main__":
    main()
