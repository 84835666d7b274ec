"""`octet.backend`."""

from octet.backend import *  # noqa: F403
