"""The JSON routes for deployed agents and server status."""
