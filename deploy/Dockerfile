# From the repository's root: docker build -f deploy/Dockerfile -t cmlmi-spark:0.1.0 .
# For the preset best, add: --build-arg NETWORKS="facebook/dinov2-small google/siglip2-base-patch16-224"
# For classic alone, NETWORKS="". For a GPU, EXTRAS=deep.
ARG SPARK_VERSION=4.1.1
FROM spark:${SPARK_VERSION}-scala2.13-java17-ubuntu AS spark

# Spark's own image has too old a Python, so Spark is copied into Python's.
FROM python:3.12-slim-bookworm
ARG EXTRAS=""
ARG NETWORKS="facebook/dinov2-small"

RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 185 --create-home spark
COPY --from=spark /opt/spark /opt/spark
COPY --from=spark /opt/entrypoint.sh /opt/entrypoint.sh
ENV JAVA_HOME=/usr/lib/jvm/default-java SPARK_HOME=/opt/spark LANG=C.UTF-8 \
    NUMBA_CACHE_DIR=/tmp/numba

# cmlmi reaches S3 without Hadoop. For Spark's own reads and writes of s3a:// paths, add
# hadoop-aws and the AWS SDK bundle that it depends on to /opt/spark/jars.

COPY pyproject.toml setup.py README.md /tmp/source/
COPY cmlmi_spark /tmp/source/cmlmi_spark
# With SPARK_HOME set, this installs no second PySpark.
RUN pip install --no-cache-dir "/tmp/source${EXTRAS:+[$EXTRAS]}" && rm -r /tmp/source
# Pods read the networks in place, and so download nothing.
ENV HF_HOME=/opt/cmlmi/networks
RUN for name in $NETWORKS; do hf download "$name" --exclude '*.bin' || exit; done
COPY jobs /opt/cmlmi/jobs

USER 185
WORKDIR /home/spark
# Starts a driver or an executor for Spark, and runs any other command as it is.
ENTRYPOINT ["/opt/entrypoint.sh"]
CMD ["cmlmi", "--help"]
