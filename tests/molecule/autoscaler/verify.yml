---
- name: Verify the installed autoscaler
  hosts: trino_coordinator
  gather_facts: false
  become: true
  tasks:
    - name: Wait until the sandboxed agent has scaled the pool down to max_workers
      ansible.builtin.uri:
        url: http://127.0.0.1:9743/health
      register: health
      until: health.status == 200 and health.json.last_decision is search('active=1, provisioning=0, draining=0')
      retries: 90
      delay: 1

    - name: Read its decisions and its process status
      ansible.builtin.shell: |
        /opt/ebbtide/autoscale/ebbtide status --coordinator-url {{ lab_coordinator_url }}
        process=/proc/$(systemctl show --value --property=MainPID ebbtide-autoscale)
        grep CapBnd $process/status
        stat --format='runs as %U' $process/net
      register: status
      changed_when: false

    - name: Assert a drain and then a removal, by an agent with no capabilities
      ansible.builtin.assert:
        that:
          - status.stdout is search('(?s)Draining trino-sw-.*the maximum is 1.*Removing trino-sw-')
          - status.stdout is search('CapBnd:.0+\\s+runs as ebbtide-autoscale')
        fail_msg: "{{ status.stdout }}"
