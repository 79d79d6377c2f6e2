# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: from_emrfs_site
  short_description: Parse an emrfs-site.xml
  version_added: 0.1.0
  description:
    - Follows Hadoop's rules for C(final), duplicates and the attribute form.
    - References such as C(${name}) are not expanded. An include is not followed, and causes a warning.
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: The file's text.
      type: str
      required: true
  seealso:
    - plugin: ebbtide.trino.to_emrfs_site
      plugin_type: filter

EXAMPLES: |
  - name: Read the attribute form
    ansible.builtin.debug:
      msg: >-
        {{ '<configuration><property name="fs.s3.maxRetries" value="20"/></configuration>'
        | ebbtide.trino.from_emrfs_site }}

RETURN:
  _value:
    description: Keys and their values, as strings.
    type: dict
