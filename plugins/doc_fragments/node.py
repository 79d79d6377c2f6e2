# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  install_dir:
    description:
      - The directory that contains the engine's C(lib) and C(plugin) directories.
      - By default that of the running engine, or else the standard EMR, Dataproc and tarball locations.
    type: path
  config_path:
    description: The engine's C(config.properties). By default that of the running engine, or else the standard path.
    type: path
  service:
    description: The systemd unit that runs the engine. By default that of the running engine, or else a standard name.
    type: str
"""

    PLATFORM = r"""
options:
  platform:
    description: The platform of the host, if it cannot be detected from local files.
    type: str
    choices: [emr, dataproc, ec2, gce, none]
"""
