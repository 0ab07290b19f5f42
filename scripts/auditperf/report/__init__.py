"""From raw samples to tables, plots and documents."""
