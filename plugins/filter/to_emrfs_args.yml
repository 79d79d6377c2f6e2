# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: to_emrfs_args
  short_description: Render the argument of aws emr create-cluster --emrfs
  version_added: 0.1.0
  description:
    - The settings are validated first. An error fails the task, and a warning does not.
    - The result is the AWS CLI's shorthand, or JSON if a value contains a backslash or an apostrophe.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: Keys and their values.
      type: dict
      required: true
    consistent_view:
      description: As for M(ebbtide.trino.emrfs_site).
      type: dict
    region:
      description: As for M(ebbtide.trino.emrfs_site).
      type: dict
    release:
      description: The EMR release, such as V(emr-6.15.0), for warnings about settings that have no effect on it.
      type: str
    overrule:
      description: Keys whose errors are reported as warnings.
      type: list
      elements: str
  seealso:
    - plugin: ebbtide.trino.from_emrfs_args
      plugin_type: filter

EXAMPLES: |
  - name: Print the flag, quoted for a shell
    ansible.builtin.debug:
      msg: >-
        --emrfs {{ {'fs.s3.maxRetries': 20} | ebbtide.trino.to_emrfs_args | quote }}

RETURN:
  _value:
    description: The argument, without shell quoting.
    type: str
