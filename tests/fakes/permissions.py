"""The cloud fakes with the APIs that report the caller's permissions."""

from tests.fakes.aws import FakeAws
from tests.fakes.google import FakeGoogle
from tests.fakes.google_protocol import handle_api_method


class AwsWithPermissions(FakeAws):
    def sts_get_caller_identity(self):
        return {"Arn": "arn:aws:sts::123456789012:assumed-role/operators/session"}

    def iam_simulate_principal_policy(self, PolicySourceArn, ActionNames, ResourceArns):
        assert PolicySourceArn == "arn:aws:iam::123456789012:role/operators"
        decisions = {name: "allowed" if _has_permission(self, name) else "implicitDeny" for name in ActionNames}
        return {
            "EvaluationResults": [
                {"EvalActionName": name, "EvalDecision": decision} for name, decision in decisions.items()
            ]
        }


class GoogleWithPermissions(FakeGoogle):
    @handle_api_method("dataproc.projects.regions.clusters.testIamPermissions")
    def test_permissions(self, projectsId, regionsId, clustersId, body):
        self._require_cluster(projectsId, regionsId, clustersId)
        granted = [permission for permission in body["permissions"] if _has_permission(self, permission)]
        return {"permissions": granted} if granted else {}


def _has_permission(cloud, permission):
    return cloud.permissions is None or permission in cloud.permissions
