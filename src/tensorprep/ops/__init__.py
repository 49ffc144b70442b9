"""One op a module. Its command, YAML step, schema, function and reference entry all derive from its class."""
