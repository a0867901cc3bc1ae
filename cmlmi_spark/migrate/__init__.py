"""All that is known of the workspaces of earlier releases.

Nothing that they stored is rewritten, so a run that is killed leaves the old workspace whole. A
description is converted as it is opened, and then names *converted* files where the old ones will
not do. Their names follow from their sources, so any number of processes may make them at once.
"""
