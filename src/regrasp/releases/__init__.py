"""Which episodes a release may have, freezing them, and opening it again as a source."""
