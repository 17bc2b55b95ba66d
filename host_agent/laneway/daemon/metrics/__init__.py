"""What the target counts, for Prometheus and for `laneway top`."""
