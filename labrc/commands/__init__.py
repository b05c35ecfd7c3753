"""The subcommands of `labrc`, and what they print.

Each imports what it needs inside its function, because `labrc --help` loads them all and has to stay quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
