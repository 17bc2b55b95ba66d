"""laneway's command line, configuration and host agent."""
