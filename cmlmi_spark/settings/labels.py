"""How label files are read."""

from cmlmi_spark.settings.section import Section


class LabelSettings(Section):
    image_column: str | None = None
    tags_column: str | None = None
    tag_separator: str | None = None
    keep_case: bool = False
    synonyms: str | None = None
