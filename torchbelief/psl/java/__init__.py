"""Java PSL's configurations, data files and output files."""
