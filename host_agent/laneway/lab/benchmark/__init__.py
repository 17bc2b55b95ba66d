"""`laneway bench`: laneway beside SPDK's target and bare loops. See docs/performance.md."""
