from cmlmi_spark.cli.main import main

main()
