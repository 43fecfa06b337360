"""The typed recipe, the named ones as data, and the commands' options."""
