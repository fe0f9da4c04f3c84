"""Functions that the compiler implements itself."""
