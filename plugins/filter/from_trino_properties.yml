# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: from_trino_properties
  short_description: Parse a Trino or Presto properties file
  version_added: 0.1.0
  description:
    - Follows Java's rules for comments, escapes and continued lines. For a duplicate key, the last value wins.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: The file's text.
      type: str
      required: true
  seealso:
    - plugin: ebbtide.trino.to_trino_properties
      plugin_type: filter

EXAMPLES: |
  - name: Read one key
    ansible.builtin.debug:
      msg: >-
        {{ ('http-server.http.port = 8889' | ebbtide.trino.from_trino_properties)['http-server.http.port'] }}

RETURN:
  _value:
    description: Keys and their values, as strings.
    type: dict
