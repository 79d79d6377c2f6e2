---
- name: Verify the installed agents
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Wait until the agent is healthy
      ansible.builtin.uri:
        url: http://127.0.0.1:{{ lab_metrics_port }}/health
      register: health
      until: health.status == 200
      retries: 60
      delay: 1

    - name: Read the unit and its process  # noqa: command-instead-of-module
      ansible.builtin.shell: |
        systemctl show --property=Type,KillMode,WatchdogUSec,UnitFileState ebbtide-{{ lab_agent }}
        process=/proc/$(systemctl show --value --property=MainPID ebbtide-{{ lab_agent }})
        sed -n -e 's/^CapBnd:./bounds=/p' -e 's/^NoNewPrivs:./no_new_privileges=/p' -e 's/^Seccomp:./seccomp=/p' $process/status
        stat --format='runs as %U' $process/net
        stat --format='secrets %U %a' /etc/ebbtide/{{ lab_agent }}.secrets.json
        grep --recursive --files-with-matches {{ ebbtide_connection.internal_secret }} /etc /opt /var/lib/ebbtide $process/environ
        true
      register: unit
      changed_when: false

    - name: Assert that the agent has only the required privileges
      ansible.builtin.assert:
        that: unit.stdout_lines | sort == expected | sort
        fail_msg: "{{ unit.stdout_lines }}"
      vars:
        expected:
          - Type=notify
          - KillMode=mixed
          - WatchdogUSec=1min
          - UnitFileState=enabled
          - bounds={{ lab_capabilities }}
          - no_new_privileges=1
          - seccomp=2
          - runs as ebbtide-{{ lab_agent }}
          - secrets ebbtide-{{ lab_agent }} 400
          - /etc/ebbtide/{{ lab_agent }}.secrets.json

    - name: Assert that a worker does not use ebbtide_coordinator_url
      ansible.builtin.command: grep localhost /etc/ebbtide/watch-notices.json
      register: matches
      changed_when: false
      failed_when: matches.rc != 1
      when: lab_agent == 'watch-notices'

    - name: Assert that the coordinator's agent can fence from inside its sandbox
      ansible.builtin.assert:
        that: health.json.method == 'fence'
      when: lab_agent == 'quick-terminate'
