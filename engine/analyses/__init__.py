"""One module a method: design + sites + solver -> result."""
