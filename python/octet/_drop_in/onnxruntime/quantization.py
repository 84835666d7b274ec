"""`octet.quantization`."""

from octet.quantization import *  # noqa: F403
