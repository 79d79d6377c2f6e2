---
- name: Stop the engine, and disable it until its next start
  become: "{{ ebbtide_become | default(true) | bool }}"
  vars:
    _ebbtide_drop_in: /etc/systemd/system/{{ ebbtide_node.service }}.d/ebbtide-enable-on-start.conf
  block:
    # Stop before writing the drop-in, because an automatic restart would run and delete it.
    - name: Stop the engine
      ansible.builtin.systemd_service:
        name: "{{ ebbtide_node.service }}"
        state: stopped
      register: _ebbtide_stopped

    - name: Enable the unit again on its next start
      when: _ebbtide_stopped.status.UnitFileState == 'enabled'
      block:
        - name: Create the drop-in directory
          ansible.builtin.file:
            path: "{{ _ebbtide_drop_in | dirname }}"
            state: directory
            mode: "0755"

        - name: Write the drop-in
          ansible.builtin.copy:
            dest: "{{ _ebbtide_drop_in }}"
            mode: "0644"
            content: |
              # Written by ebbtide.trino, which disabled this unit. A worker that is started again must survive a reboot.
              [Service]
              ExecStartPre=-+/bin/sh -c 'systemctl enable --no-reload "$$1" && rm "$$2" && systemctl daemon-reload' \
                sh %n /etc/systemd/system/%n.d/{{ _ebbtide_drop_in | basename }}

    - name: Disable the unit
      ansible.builtin.systemd_service:
        name: "{{ ebbtide_node.service }}"
        enabled: false
        daemon_reload: true
