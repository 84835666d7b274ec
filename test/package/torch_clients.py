"""The clients that need PyTorch, which is slow to install. Only `make test-clients` runs them."""

import pytest
from test_clients import check

from bench.clients import CLIENTS


@pytest.mark.parametrize("client", [c for c in CLIENTS if c.needs_torch], ids=str)
def test_a_client_gives_onnx_runtimes_results(client):
    check(client)
