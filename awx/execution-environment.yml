---
# Put the collection's tarball beside this file as ebbtide-trino.tar.gz, then run `ansible-builder build` here.
version: 3
images:
  base_image:
    name: fedora:45
dependencies:
  python_interpreter:
    package_system: python3
    python_path: /usr/bin/python3.15
  ansible_core:
    package_pip: ansible-core>=2.22
  ansible_runner:
    package_pip: ansible-runner
  galaxy:
    collections:
      - name: files/ebbtide-trino.tar.gz
        type: file
additional_build_files:
  - src: ebbtide-trino.tar.gz
    dest: files
  - src: fill_wheelhouse.py
    dest: files
additional_build_steps:
  append_final:
    - COPY _build/files/fill_wheelhouse.py /usr/share/ebbtide/
    - RUN PYTHONPATH=/usr/share/ansible/collections $PYCMD /usr/share/ebbtide/fill_wheelhouse.py /usr/share/ebbtide/wheels
