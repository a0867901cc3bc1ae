#!/usr/bin/env bash
# Usage: MASTER=spark://HOST:7077 deploy/submit-standalone.sh jobs/run.py ARGUMENT...
#
# The driver runs here. Options for spark-submit go before the job.
# PACKED is the folder that pack-environment.sh filled.
set -euo pipefail
packed=$(cd "${PACKED:-dist}" && pwd)

export PYSPARK_DRIVER_PYTHON=$packed/environment/bin/python
export PYSPARK_PYTHON=./environment/bin/python
exec "${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit" \
  --master "${MASTER:?set it to spark://HOST:7077}" \
  --archives "$packed/environment.tar.gz#environment" \
  --executor-memory 1g \
  "$@"
