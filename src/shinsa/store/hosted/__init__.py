"""Tables for deployed agents and their state."""
