# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: from_emrfs_args
  short_description: Parse the argument of aws emr create-cluster --emrfs
  version_added: 0.1.0
  description:
    - Accepts the shorthand, its JSON form, or a whole command. Whitespace after commas is ignored.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: The argument or the command.
      type: str
      required: true
  seealso:
    - plugin: ebbtide.trino.to_emrfs_args
      plugin_type: filter

EXAMPLES: |
  - name: Convert the shorthand to properties
    ansible.builtin.debug:
      msg: >-
        {{ 'Consistent=true, Args=[fs.s3.consistent.retryPolicyType=fixed]' | ebbtide.trino.from_emrfs_args }}

RETURN:
  _value:
    description: The properties that it sets, as strings.
    type: dict
