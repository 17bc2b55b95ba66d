"""The HTTP API: its routes, its guard, its server, and the commands' client."""
