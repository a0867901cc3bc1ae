"""Adds PySpark to the dependencies, unless the build is on or for a cluster, which has its own.

pip cannot see most clusters' PySpark, so it would install another over it.
"""

import runpy
import tomllib
from pathlib import Path

from setuptools import setup

project = tomllib.loads(Path("pyproject.toml").read_text())
dependencies = project["tool"]["cmlmi"]["dependencies"]
if runpy.run_path("cmlmi_spark/spark/installation.py")["is_for_a_cluster"]():
    dependencies += project["tool"]["cmlmi"]["cluster-dependencies"]
else:
    dependencies += project["project"]["optional-dependencies"]["spark"]
setup(install_requires=dependencies)
