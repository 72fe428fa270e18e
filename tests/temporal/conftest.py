from contextlib import ExitStack

import pytest

from tests.helpers import wait_for
from tests.temporal.cluster import Cluster


@pytest.fixture
def cluster(stage):
    with ExitStack() as stack:
        yield Cluster(stage, stack)
    wait_for(lambda: not stage.processes())
