"""The only wiring: settings in, a `Context` out."""
