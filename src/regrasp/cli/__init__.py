"""The command line: parse, call a workflow, present."""
