"""Instance processes of a deployed agent, and their request queue."""
