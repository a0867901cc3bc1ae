"""Where Spark runs, and with which of its own settings."""

from typing import Any

from pydantic import field_validator

from cmlmi_spark.settings.section import Section


class SparkSettings(Section):
    master: str | None = None
    """The default is what spark-submit gave, or else all local cores."""

    conf: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Spark's own settings, such as `"spark.driver.memory" = "4g"`. spark-submit's come first."""

    @field_validator("conf", mode="before")
    @classmethod
    def _as_spark_spells_them(cls, conf: Any) -> Any:
        return _flatten(conf) if isinstance(conf, dict) else conf


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted `spark.task.cpus = 2` as nested tables that hold a number."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat
