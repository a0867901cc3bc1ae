"""What the index keeps, and the guards of unattended runs."""

from pydantic import Field

from cmlmi_spark.settings.section import Section


class IndexSettings(Section):
    top_words: int = Field(10, ge=0)
    """How many of an image's likeliest words are kept even when below their cut-offs."""
    segment_size: int = Field(65_536, ge=1, le=1_048_576)
    """The most images in one segment, which one task sorts in memory."""
    max_lost_files: int = Field(1000, ge=0)
    max_lost_share: float = Field(0.01, ge=0, le=1)
    """A run refuses when half of the images have vanished, or more than both of these."""
