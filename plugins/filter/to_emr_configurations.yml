# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: to_emr_configurations
  short_description: Render EMR's list of configurations
  version_added: 0.1.0
  description:
    - C(emrfs-site), C(trino-config), C(presto-config) and C(prestosql-config) are validated; others pass through.
    - These may contain the sections C(consistent_view), C(region) or C(node_failure), as the modules accept them.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: Settings by classification, or EMR's own list. A mapping value is a nested classification.
      type: raw
      required: true
    release:
      description: The EMR release, such as V(emr-6.15.0), for warnings about settings that have no effect on it.
      type: str
    key_case:
      description: V(upper) writes C(Classification), as the API does; V(lower) writes C(classification).
      type: str
      choices: [upper, lower]
      default: upper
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
      description: Keys whose errors are reported as warnings.
      type: list
      elements: str
    siblings:
      description: The keys of other properties files, by file name, for cross-file validation.
      type: dict
  seealso:
    - plugin: ebbtide.trino.from_emr_configurations
      plugin_type: filter

EXAMPLES: |
  - name: Print the JSON for --configurations
    ansible.builtin.debug:
      msg: >-
        {{ {'emrfs-site': {'region': {'retry_count': 3}}, 'hadoop-env': {'export': {'TZ': 'UTC'}}}
        | ebbtide.trino.to_emr_configurations | to_nice_json }}

RETURN:
  _value:
    description: The list, with every value as a string.
    type: list
    elements: dict
