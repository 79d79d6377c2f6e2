"""Runs the benchmarks named on the command line, or all. Each is a `bench_NAME.py` whose `main()` prints a table."""

import argparse
import importlib
import sys
import traceback
from pathlib import Path

from tests.lab.isolation import isolate_environment

available_names = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
parser = argparse.ArgumentParser(prog="dev.py bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(available_names))
selected_names = parser.parse_args().names or available_names
if unknown_names := set(selected_names) - set(available_names):
    parser.error(f"unknown benchmark {', '.join(sorted(unknown_names))}; choose from {', '.join(available_names)}")
isolate_environment()
failed_names = []
for name in selected_names:
    print(f"\n## {name}\n", flush=True)
    try:
        importlib.import_module(f"tests.benchmarks.bench_{name}").main()
    except Exception:  # Continue with the remaining benchmarks, and report the failure at the end.
        traceback.print_exc()
        failed_names.append(name)
sys.exit(f"Failed benchmarks: {', '.join(failed_names)}" if failed_names else 0)
