"""Studies by files: the coordinator's side, the site's side and the disclosure gate."""
