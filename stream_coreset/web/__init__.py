"""HTTP routes in plain aiohttp."""
