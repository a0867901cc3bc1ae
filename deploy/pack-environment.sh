#!/usr/bin/env bash
# Usage: deploy/pack-environment.sh [FOLDER [EXTRAS [PIP_ARGUMENT...]]]
#    as: deploy/pack-environment.sh dist deep torch==2.13.0
#
# Builds the wheel, and installs it in FOLDER/environment, for the driver.
# Packs that as FOLDER/environment.tar.gz, for spark-submit --archives.
# Neither has PySpark, so they suit every Spark.
#
# The archive links to the Python that made it ($PYTHON, or python3), so run this on a machine
# like the workers, with a Python that they have at the same path.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-dist}"
output=$(cd "${1:-dist}" && pwd)
extras=${2:+[$2]}
environment=$output/environment

# Building in a copy keeps the leftovers of earlier builds out of the wheel.
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cp -R "$project/pyproject.toml" "$project/setup.py" "$project/README.md" "$project/cmlmi_spark" "$build"

"${PYTHON:-python3}" -m venv --clear "$environment"
CMLMI_FOR_CLUSTER=1 "$environment/bin/python" -m pip wheel --quiet --no-deps \
  --wheel-dir "$build/wheel" "$build"
wheel=$(basename "$build"/wheel/*.whl)
mv "$build/wheel/$wheel" "$output"
"$environment/bin/python" -m pip install --quiet "$output/$wheel$extras" "${@:3}"

# Every executor unpacks this, so it leaves out what they never use. Their PySpark is the cluster's.
unused=()
for name in pyspark pip pyarrow/include {numba,pandas,pyarrow}/tests {networkx,scipy,sklearn}/'*/tests' \
  openvino/include 'openvino/libs/libopenvino_intel_[gn]pu_*'; do
  unused+=("--exclude=site-packages/$name")
done
tar -C "$environment" "${unused[@]}" -cf - . | gzip -1 > "$output/environment.tar.gz"
echo "$output/environment.tar.gz"
