"""Every setting, typed and validated."""

from cmlmi_spark.settings.loading import Settings, load_settings

__all__ = ["Settings", "load_settings"]
