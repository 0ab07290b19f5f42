"""What every stage uses: the cache, processes, the terminal, errors and host packages."""
