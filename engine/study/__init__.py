"""What the user asks for, before any data is read."""
