"""Whether the proxy lasts: mixed traffic with faults, for long enough to show a leak."""
