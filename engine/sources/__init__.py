"""Places that hold rows, and the one door through which SQL runs."""
