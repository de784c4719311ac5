"""A transparent proxy between AI agents and LLM providers.

The public interface is the command line, the settings and HTTP. No Python name is exported.
`domain` defines the words that the code uses, and `proxy.path` shows one request's way.
"""

__version__ = "0.1.0"
