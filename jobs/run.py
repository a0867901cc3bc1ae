"""`cmlmi run` for spark-submit, with the same arguments."""

import sys

from cmlmi_spark.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
