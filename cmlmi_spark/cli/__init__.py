"""Arguments in, text out. Heavy libraries are imported only by the commands that need them."""
