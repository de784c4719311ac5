"""The offline mock provider, and the small agent that `demo` sends through the proxy."""
