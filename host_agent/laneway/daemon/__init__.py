"""`laneway serve`, and the work of its agent."""
