# The whole night, as a Databricks bundle. NEVER RUN on Databricks: see docs/cluster.md#managed-clusters.
# Run `make cluster-wheel`, change the names below, and in this folder: databricks bundle deploy
bundle:
  name: cmlmi
sync:
  paths: [../../dist]
variables:
  images: {default: "s3://my-bucket/photos"}
  workspace: {default: "s3://my-bucket/workspace"}
resources:
  jobs:
    night:
      name: cmlmi-night
      max_concurrent_runs: 1
      schedule: {quartz_cron_expression: "0 30 2 * * ?", timezone_id: UTC}
      job_clusters:
        - job_cluster_key: cmlmi
          new_cluster:
            spark_version: 16.4.x-scala2.12
            # The dedicated access mode, in which tasks can use the instance profile.
            data_security_mode: SINGLE_USER
            node_type_id: r6id.2xlarge
            num_workers: 4
            # Python does the work, so the JVM must leave it the memory.
            spark_conf: {spark.executor.memory: 8g}
            aws_attributes:
              instance_profile_arn: arn:aws:iam::123456789012:instance-profile/cmlmi
      tasks:
        - task_key: reindex
          job_cluster_key: cmlmi
          libraries: &libraries
            - whl: ../../dist/cmlmi_spark-*.whl
            # For a GPU:
            # - pypi: {package: "torch>=2.6"}
            # - pypi: {package: "transformers>=5.6"}
          python_wheel_task:
            package_name: cmlmi_spark
            entry_point: cmlmi
            parameters: [reindex, "${var.images}", -w, "${var.workspace}", --json]
        - task_key: train
          depends_on: [{task_key: reindex}]
          job_cluster_key: cmlmi
          libraries: *libraries
          python_wheel_task:
            package_name: cmlmi_spark
            entry_point: cmlmi
            parameters: [train, --changed, -w, "${var.workspace}", --json]
        - task_key: gc
          depends_on: [{task_key: train}]
          job_cluster_key: cmlmi
          libraries: *libraries
          python_wheel_task:
            package_name: cmlmi_spark
            entry_point: cmlmi
            parameters: [gc, -w, "${var.workspace}", --json]
