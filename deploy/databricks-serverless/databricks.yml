# The whole night on serverless compute. NEVER RUN on Databricks: docs/cluster.md#managed-clusters has its limits.
# Run `make cluster-wheel`, change the names below, and in this folder: databricks bundle deploy
bundle:
  name: cmlmi-serverless
sync:
  paths: [../../dist]
variables:
  # Tasks have no credentials for a bucket, and no dependable working directory.
  images: {default: /Volumes/main/photos/images}
  workspace: {default: /Volumes/main/photos/cmlmi/workspace}
resources:
  jobs:
    night:
      name: cmlmi-night
      max_concurrent_runs: 1
      schedule: {quartz_cron_expression: "0 30 2 * * ?", timezone_id: UTC}
      environments:
        - environment_key: cmlmi
          spec:
            environment_version: "4"
            # This wheel brings no PySpark, which would replace the environment's own client.
            dependencies: [../../dist/cmlmi_spark-*.whl]
      tasks:
        - task_key: reindex
          environment_key: cmlmi
          python_wheel_task:
            package_name: cmlmi_spark
            entry_point: cmlmi
            parameters: [reindex, "${var.images}", -w, "${var.workspace}", --json]
        - task_key: train
          depends_on: [{task_key: reindex}]
          environment_key: cmlmi
          python_wheel_task:
            package_name: cmlmi_spark
            entry_point: cmlmi
            parameters: [train, --changed, -w, "${var.workspace}", --json]
        - task_key: gc
          depends_on: [{task_key: train}]
          environment_key: cmlmi
          python_wheel_task:
            package_name: cmlmi_spark
            entry_point: cmlmi
            parameters: [gc, -w, "${var.workspace}", --json]
