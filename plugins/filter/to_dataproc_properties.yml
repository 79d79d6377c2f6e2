# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: to_dataproc_properties
  short_description: Render the argument of gcloud dataproc clusters create --properties
  version_added: 0.1.0
  description:
    - The prefixes C(trino) and C(presto) are validated and may contain C(node_failure); others pass through.
    - If a value contains a comma, the result declares a custom delimiter, as in C(^#^).
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: Settings by prefix.
      type: dict
      required: true
    version:
      description: The engine version, such as V(434) or V(0.284).
      type: str
    install_dir:
      description: A copy of the engine on the controller. If set, every key is validated against its jars.
      type: path
    coordinator:
      description: Whether the settings are for a coordinator or for a worker. By default, for both.
      type: bool
    overrule:
      description: Engine keys whose errors are reported as warnings.
      type: list
      elements: str
    siblings:
      description: The keys of other properties files, by file name, for cross-file validation.
      type: dict
  seealso:
    - plugin: ebbtide.trino.from_dataproc_properties
      plugin_type: filter

EXAMPLES: |
  - name: Print the flag, quoted for a shell
    ansible.builtin.debug:
      msg: >-
        --properties {{ {'trino': {'node_failure': {'max_error_duration': '1m'}}}
        | ebbtide.trino.to_dataproc_properties | quote }}

RETURN:
  _value:
    description: The argument, without shell quoting.
    type: str
