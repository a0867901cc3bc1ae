"""Checks the Kubernetes manifests against their schemas, without a cluster."""

from pathlib import Path
from typing import Any

import kubernetes_validate
import yaml
from kubeflow_spark_api.models import SparkV1beta2ScheduledSparkApplication

MANIFESTS = Path(__file__).with_name("kubernetes")
KUBERNETES_VERSION = "1.33"


def validate(manifest: dict[str, Any]) -> None:
    if manifest["apiVersion"] == "sparkoperator.k8s.io/v1beta2":
        # The operator's authors generate these classes from its OpenAPI schema.
        SparkV1beta2ScheduledSparkApplication.model_validate(
            manifest, extra="forbid", by_alias=True, by_name=False
        )
    else:
        kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)


if __name__ == "__main__":
    for path in sorted(MANIFESTS.glob("*.yaml")):
        for manifest in yaml.safe_load_all(path.read_text()):
            validate(manifest)
            print(f"{path.name}: {manifest['kind']} is valid")
