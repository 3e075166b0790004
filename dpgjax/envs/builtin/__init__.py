"""Small tasks, several with exact answers."""
