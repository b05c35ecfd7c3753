"""All access to a device: the bench file, the bench, its player and backends, its check and its guardian."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
