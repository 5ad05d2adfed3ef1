"""Ray's own bootstrap and node provider, run with deploy/aws.yaml against moto, which answers in-process."""

import boto3
import pytest
from moto import mock_aws
from ray.autoscaler._private import commands
from ray.autoscaler._private.providers import _get_node_provider
from ray.autoscaler.tags import TAG_RAY_NODE_KIND, TAG_RAY_USER_NODE_TYPE
from ruamel.yaml import YAML

from tests.support.hosts import ROOT


@pytest.mark.slow
def test_ray_bootstraps_the_account_and_launches_the_head_and_each_kind_of_worker(tmp_path, monkeypatch):
    variables = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up", "HOME": str(tmp_path)}
    for name, value in (variables | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ray.autoscaler._private.aws.config.time.sleep", lambda seconds: None)
    with mock_aws(config={"iam": {"load_aws_managed_policies": True}}):
        ec2 = boto3.client("ec2", "us-west-2")
        text = (ROOT / "deploy/aws.yaml").read_text()
        image = ec2.describe_images()["Images"][0]["ImageId"]
        config = YAML(typ="safe").load(text.replace("ami-FILL-IN", image))
        config = commands._bootstrap_config(config, no_config_cache=True)
        provider = _get_node_provider(config["provider"], config["cluster_name"], use_cache=False)
        for name, kind in config["available_node_types"].items():
            head = name == config["head_node_type"]
            tags = {TAG_RAY_NODE_KIND: "head" if head else "worker", TAG_RAY_USER_NODE_TYPE: name}
            provider.create_node((config["head_node"] if head else {}) | kind["node_config"], tags, 1)

        nodes = [node for each in ec2.describe_instances()["Reservations"] for node in each["Instances"]]
        assert [
            (node["InstanceType"], node.get("InstanceLifecycle"), "IamInstanceProfile" in node)
            for node in nodes
        ] == [
            ("g6.4xlarge", None, True),
            ("c7a.4xlarge", "spot", False),
            ("m7a.4xlarge", "spot", False),
            ("c7a.4xlarge", None, False),
        ]
        assert {node["Placement"]["AvailabilityZone"] for node in nodes} == {"us-west-2a"}
        (group,) = ec2.describe_security_groups(GroupIds=[nodes[0]["SecurityGroups"][0]["GroupId"]])[
            "SecurityGroups"
        ]
        assert [rule["ToPort"] for rule in group["IpPermissions"] if rule["IpRanges"]] == [22]
        iam = boto3.client("iam")
        granted = iam.list_attached_role_policies(RoleName=iam.list_roles()["Roles"][0]["RoleName"])
        manual = (ROOT / "docs/cluster.md").read_text()
        assert [each["PolicyName"] in manual for each in granted["AttachedPolicies"]] == [True, True]
