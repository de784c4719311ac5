"""Events become log lines, metrics and notices. Each sink is a `Report`, and none ever waits."""
