"""Every setting, typed and validated."""
