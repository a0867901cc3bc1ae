#!/usr/bin/env bash
# Usage: MASTER=k8s://URL IMAGE=NAME deploy/submit-kubernetes.sh local:///opt/cmlmi/jobs/run.py ARGUMENT...
#
# IMAGE is built from deploy/Dockerfile. The service account is in kubernetes/service-account.yaml,
# and the secret cmlmi-s3 holds the AWS variables. Options for spark-submit go before the job.
set -euo pipefail

secrets=()
for role in driver executor; do
  for name in AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_REGION; do
    secrets+=(--conf "spark.kubernetes.$role.secretKeyRef.$name=cmlmi-s3:$name")
  done
done

# Python does the work, so most of the memory is "overhead", outside the JVM.
exec "${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit" \
  --master "${MASTER:?set it to k8s://URL}" \
  --deploy-mode cluster \
  --name cmlmi \
  --conf "spark.kubernetes.container.image=${IMAGE:?set it to the image that you built}" \
  --conf spark.kubernetes.authenticate.driver.serviceAccountName=cmlmi \
  "${secrets[@]}" \
  --driver-memory 1g --conf spark.driver.memoryOverhead=3g \
  --executor-memory 1g --conf spark.executor.memoryOverhead=8g \
  --executor-cores 2 \
  --conf spark.executor.instances=4 \
  "$@"
