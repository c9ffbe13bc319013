"""Tools for maintainers and operators."""
