"""An earlier home of this name."""

from cfbench.config.plain import register_resolvers

__all__ = ["register_resolvers"]
