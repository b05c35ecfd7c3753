"""For a lab's own tests: a procedure against a recording, and a driver against the contract."""

import sys

import lazy_loader

if pytest := sys.modules.get("pytest"):  # so that a failed assertion of the contract shows its values
    pytest.register_assert_rewrite("labrc.testing.suite")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
