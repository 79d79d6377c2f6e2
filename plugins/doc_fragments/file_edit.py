# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  backup:
    description: Before a change, keep a private copy of the file beside it, with a timestamp in its name.
    type: bool
    default: false
  compiled:
    description: Internal. The action plugin uses it to pass the validated settings to the node.
    type: dict
attributes:
  action:
    description: Has an action plugin, which validates the settings on the controller.
    support: full
  async:
    description: Can run with the C(async) keyword.
    support: none
  check_mode:
    description: Can run in check mode and predict the change without making it.
    support: full
  diff_mode:
    description: Shows what changes, with secrets masked.
    support: full
  safe_file_operations:
    description:
      - Replaces the file atomically, preserving its owner, mode, ACL, SELinux label and any symlink to it.
      - Unless C(mode) is given, a new or world-readable file that gets a secret is restricted to the engine's user.
    support: full
  platform:
    description: The supported operating systems.
    support: N/A
    platforms: posix
"""
