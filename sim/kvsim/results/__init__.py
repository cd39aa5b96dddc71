"""From metrics to what users read: tables, plots, reports and baselines."""
