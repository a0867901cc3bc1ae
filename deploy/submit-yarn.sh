#!/usr/bin/env bash
# Usage: HADOOP_CONF_DIR=FOLDER deploy/submit-yarn.sh jobs/run.py ARGUMENT...
#
# The driver runs in the cluster, so every path must be one that the nodes can reach.
# Options for spark-submit go before the job. PACKED is the folder that pack-environment.sh filled.
set -euo pipefail

# Python does the work, so most of the memory is "overhead", outside the JVM.
exec "${SPARK_HOME:+$SPARK_HOME/bin/}spark-submit" \
  --master yarn \
  --deploy-mode cluster \
  --archives "${PACKED:-dist}/environment.tar.gz#environment" \
  --conf spark.pyspark.python=./environment/bin/python \
  --conf spark.yarn.appMasterEnv.PYSPARK_PYTHON=./environment/bin/python \
  --driver-memory 1g --conf spark.driver.memoryOverhead=3g \
  --executor-memory 1g --conf spark.executor.memoryOverhead=8g \
  --executor-cores 2 \
  --num-executors 4 \
  "$@"
