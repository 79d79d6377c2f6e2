# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: from_dataproc_properties
  short_description: Parse the argument of gcloud dataproc clusters create --properties
  version_added: 0.1.0
  description:
    - Accepts the argument, a whole command, or the mapping C(softwareConfig.properties) of Dataproc's API.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: The argument, the command or the mapping.
      type: raw
      required: true
  seealso:
    - plugin: ebbtide.trino.to_dataproc_properties
      plugin_type: filter

EXAMPLES: |
  - name: Read the engine's keys
    ansible.builtin.debug:
      msg: >-
        {{ ('trino:query.max-memory=5GB,core:io.file.buffer.size=65536'
        | ebbtide.trino.from_dataproc_properties).trino }}

RETURN:
  _value:
    description: Settings by prefix, as strings.
    type: dict
