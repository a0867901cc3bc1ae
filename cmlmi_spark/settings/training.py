"""How a model is learned. None of these follows the machine's size."""

from typing import Literal

from pydantic import Field

from cmlmi_spark.settings.section import Section

ModelKind = Literal["cascade", "mixhier", "fused"]


class TrainingSettings(Section):
    model: ModelKind = "fused"
