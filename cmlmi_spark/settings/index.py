"""What the index keeps, and the guards of unattended runs."""

from cmlmi_spark.settings.section import Section


class IndexSettings(Section):
    top_words: int = 10
