# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: to_emrfs_site
  short_description: Render an emrfs-site.xml
  version_added: 0.1.0
  description:
    - The settings are validated first. An error fails the task, and a warning does not.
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
    - plugin: ebbtide.trino.from_emrfs_site
      plugin_type: filter

EXAMPLES: |
  - name: Retry the region lookup
    ansible.builtin.debug:
      msg: >-
        {{ {'fs.s3.maxRetries': 20} | ebbtide.trino.to_emrfs_site(region={'retry_count': 3}) }}

RETURN:
  _value:
    description: The file's text.
    type: str
