"""The terminal, pictures and the HTML page."""
