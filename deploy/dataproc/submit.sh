#!/usr/bin/env bash
# Usage: STAGING=gs://BUCKET/FOLDER REGION=NAME deploy/dataproc/submit.sh jobs/run.py ARGUMENT...
#
# NEVER RUN on Dataproc: see docs/cluster.md#managed-clusters.
# Starts a cluster, runs one job on it, and deletes it. Run `make cluster-wheel` first.
# EXTRAS=deep installs what a GPU needs.
set -euo pipefail
wheel=$(echo dist/cmlmi_spark-*.whl)
cluster=cmlmi-$(date +%s) region=--region=${REGION:?set it to the region of the buckets}
python=/opt/cmlmi/bin/python
gcloud storage cp "$wheel" "$(dirname "$0")/install.sh" "${STAGING:?set it to gs://BUCKET/FOLDER}/"

trap 'gcloud dataproc clusters delete "$cluster" "$region" --quiet' EXIT
# pip needs a way out: leave out the public addresses if the network has Cloud NAT.
gcloud dataproc clusters create "$cluster" "$region" \
  --image-version=2.3-debian12 --public-ip-address --max-idle=30m \
  --num-workers=4 --worker-machine-type=n2-highmem-8 \
  --initialization-actions="$STAGING/install.sh" \
  --metadata="cmlmi-wheel=$STAGING/$(basename "$wheel")${EXTRAS:+,cmlmi-extras=$EXTRAS}"

# Python does the work, so most of the memory is "overhead", outside the JVM.
properties=spark.pyspark.python=$python,spark.pyspark.driver.python=$python
properties+=,spark.executor.cores=2,spark.executor.memory=1g,spark.executor.memoryOverhead=8g
gcloud dataproc jobs submit pyspark "$1" --cluster="$cluster" "$region" \
  --properties="$properties" -- "${@:2}"
