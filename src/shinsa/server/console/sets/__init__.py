"""The pages that list, edit and download saved sets and their cases."""
