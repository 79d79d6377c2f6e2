# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
---
DOCUMENTATION:
  name: from_emr_configurations
  short_description: Parse EMR's list of configurations
  version_added: 0.1.0
  description:
    - Accepts either key case, nested configurations and CloudFormation's C(ConfigurationProperties).
  author: The ebbtide.trino maintainers
  options:
    _input:
      description: The list, one item of it, or a mapping with C(Configurations); as data or JSON text.
      type: raw
      required: true
  seealso:
    - plugin: ebbtide.trino.to_emr_configurations
      plugin_type: filter

EXAMPLES: |
  - name: Read one classification
    ansible.builtin.debug:
      msg: >-
        {{ [{'classification': 'emrfs-site', 'properties': {'fs.s3.maxRetries': '20'}}]
        | ebbtide.trino.from_emr_configurations }}

RETURN:
  _value:
    description: Settings by classification. A value that is a mapping is a nested classification.
    type: dict
