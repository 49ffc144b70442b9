"""The ops. Each one's command, YAML step, schema, function and reference entry derive from its class."""
