#!/usr/bin/env bash
# Usage: STAGING=s3://BUCKET/FOLDER deploy/emr/submit.sh jobs/run.py ARGUMENT...
#
# NEVER RUN on EMR: see docs/cluster.md#managed-clusters.
# Starts a cluster that runs one job and then ends. Run `make cluster-wheel` first.
# EXTRAS=deep installs what a GPU needs.
set -euo pipefail
wheel=$(echo dist/cmlmi_spark-*.whl)
job=$1 python=/opt/cmlmi/bin/python
for file in "$wheel" "$job" "$(dirname "$0")/install.sh"; do
  aws s3 cp "$file" "${STAGING:?set it to s3://BUCKET/FOLDER}/"
done

# Python does the work, so most of the memory is "overhead", outside the JVM.
steps=$(jq --null-input '[{Type: "Spark", Name: "cmlmi", Args: $ARGS.positional}]' --args -- \
  --conf "spark.pyspark.python=$python" --conf "spark.pyspark.driver.python=$python" \
  --executor-cores 2 --executor-memory 1g --conf spark.executor.memoryOverhead=8g \
  "$STAGING/$(basename "$job")" "${@:2}")

aws emr create-cluster --name cmlmi \
  --release-label emr-7.13.0 --applications Name=Spark \
  --instance-type r6i.2xlarge --instance-count 5 --use-default-roles \
  --bootstrap-actions "Path=$STAGING/install.sh,Args=[$STAGING/$(basename "$wheel")${EXTRAS:+,$EXTRAS}]" \
  --log-uri "$STAGING/logs" --steps "$steps" --auto-terminate
