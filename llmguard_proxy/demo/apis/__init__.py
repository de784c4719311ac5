"""The provider's side of each API, for the mock.

These modules share no code with `dialects`, so a misreading there is not repeated here.
"""
