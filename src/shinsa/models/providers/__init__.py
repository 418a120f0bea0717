"""One module for each wire protocol. Each imports its SDK on the first call."""
