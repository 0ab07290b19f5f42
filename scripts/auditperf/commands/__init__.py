"""One module for each subcommand, with a class `Request` and `run(request) -> int`."""
