# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: to_trino_properties
  short_description: Render a Trino or Presto properties file
  version_added: 0.1.0
  description:
    - The settings are validated first. An error fails the task, and a warning does not.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: Keys and their values.
      type: dict
      required: true
    node_failure:
      description: As for M(ebbtide.trino.trino_properties).
      type: dict
    engine:
      description: The engine. V(presto) is PrestoDB.
      type: str
      choices: [trino, presto, prestosql]
    distribution:
      description: The engine's distribution.
      type: str
      choices: [stock, emr, dataproc]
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
    - plugin: ebbtide.trino.from_trino_properties
      plugin_type: filter

EXAMPLES: |
  - name: Set the worker failure timeout to one minute
    ansible.builtin.debug:
      msg: >-
        {{ {} | ebbtide.trino.to_trino_properties(engine='trino', node_failure={'max_error_duration': '1m'}) }}

RETURN:
  _value:
    description: The file's text.
    type: str
