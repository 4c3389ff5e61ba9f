"""Who answers questions from rows, and the network that merges the answers."""
