"""Guards: pure functions from what was seen to a verdict. No I/O, no wire format, no clock."""
