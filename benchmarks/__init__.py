"""What the proxy costs, and whether it lasts. docs/performance.md has the method."""
