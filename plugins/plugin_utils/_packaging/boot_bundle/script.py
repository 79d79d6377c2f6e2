"""Embed a bundle's files in one shell script. The same files give the same bytes."""

import base64
import hashlib
import io
import tarfile
from collections.abc import Mapping

from ....module_utils._install.boot.hook import BUNDLE_DIRECTORY
from .contents import CODE_ARCHIVE_NAME

_LAUNCHER_SOURCE = f"""\
import sys

sys.path.insert(0, "{BUNDLE_DIRECTORY}/code")
from ansible_collections.ebbtide.trino.plugins.module_utils._install.boot.stages import main

sys.exit(main(sys.argv[1:]))
"""

# Plain text throughout, as cloud-init and Compute Engine's start-up scripts require.
_SCRIPT_TEMPLATE = """\
#!/bin/sh
# Built by ebbtide.trino.boot_bundle. It always exits with status 0: a cloud discards a node whose script fails.
directory={directory}
id={id}
sudo=
[ "$(id -u)" = 0 ] || sudo="sudo -n"

skip_bundle() {{
    echo "ebbtide boot: $1 The engine was not changed." >&2
    exit 0
}}

# Some platforms run their script at every boot.
[ -e "$directory/$id" ] && exit 0
for name in /usr/bin/python3 /usr/bin/python3.12 /usr/bin/python3.11 /usr/bin/python3.9 python3 ""; do
    python=$(command -v "$name") && "$python" -IS -c 'import sys; sys.exit(sys.version_info < (3, 9))' && break
done
[ -n "$name" ] || skip_bundle "This node has no Python 3.9 or later."
$sudo rm -rf "$directory" && $sudo mkdir -p -m 755 "$directory" || skip_bundle "Cannot write $directory."
base64 -d <<'END_OF_FILES' | $sudo tar -x -m -C "$directory" || skip_bundle "Cannot unpack into $directory."
{payload}END_OF_FILES
$sudo "$python" -IS -m zipfile -e "$directory/{code}" "$directory/code" || skip_bundle "Cannot unpack into $directory."
$sudo "$python" -IS "$directory/boot.py" arm || skip_bundle "Cannot hook into systemd."
$sudo touch "$directory/$id"
exit 0
"""


def render_script(files: Mapping[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, content in sorted({**files, "boot.py": _LAUNCHER_SOURCE.encode()}.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    payload = archive.getvalue()
    identity = hashlib.sha256(payload).hexdigest()[:16]
    return _SCRIPT_TEMPLATE.format(
        directory=BUNDLE_DIRECTORY, id=identity, code=CODE_ARCHIVE_NAME, payload=base64.encodebytes(payload).decode()
    ).encode()
