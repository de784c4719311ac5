"""The settings: their models, loading and reloading."""
