import json

import pytest

from ansible_collections.ebbtide.trino.plugins.module_utils._host.platforms import detect_platform, read_emr_metadata


@pytest.mark.parametrize(
    ("path", "text", "platform"),
    [
        ("mnt/var/lib/info/instance.json", "{}", "emr"),
        ("etc/google-dataproc/dataproc.properties", "", "dataproc"),
        ("sys/class/dmi/id/sys_vendor", "Amazon EC2\n", "ec2"),
        ("sys/hypervisor/uuid", "ec2e1916", "ec2"),
        ("sys/class/dmi/id/product_name", "Google Compute Engine\n", "gce"),
        ("sys/class/dmi/id/sys_vendor", "QEMU\n", "none"),
    ],
)
def test_platform_is_detected_from_local_files(tmp_path, path, text, platform):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(text)
    assert detect_platform(tmp_path) == platform


def test_emr_metadata_has_only_recorded_fields(tmp_path):
    directory = tmp_path / "emr/instance-controller/lib/info"
    directory.mkdir(parents=True)
    (directory / "extraInstanceData.json").write_text(json.dumps({"releaseLabel": "emr-7.3.0", "jobFlowId": "j-1"}))
    assert read_emr_metadata(tmp_path) == {"release": "emr-7.3.0", "cluster_id": "j-1"}
