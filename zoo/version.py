"""The version of this package, importable from every layer and without an installation."""

__version__ = "0.1.0"
