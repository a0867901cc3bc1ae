"""The parts of the Python API that need no Spark. Users import them from `cmlmi_spark`."""
