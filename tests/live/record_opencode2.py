"""`make record` for opencode 2."""

import pytest

from tests.live.conftest import OTHER_BIN
from tests.live.record import record
from tests.live.scenarios_of_opencode2 import SCENARIOS


@pytest.fixture
def real():
    return {"opencode": OTHER_BIN / "opencode"}


@pytest.mark.parametrize("name", SCENARIOS)
def test_record(stage, name, tmp_path):
    record(stage, name, SCENARIOS[name], tmp_path)
