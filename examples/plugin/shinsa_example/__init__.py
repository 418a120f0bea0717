"""An example Shinsa plugin. docs/extending.md explains each module."""
