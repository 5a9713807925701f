import os
from pathlib import Path

import pytest
from hypothesis import Phase, settings

# Shrinking a failed solve takes minutes, and the examples are small already.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data."""
    if "INVPROB_DATA" not in os.environ:
        pytest.skip("INVPROB_DATA is not set")
    return Path(os.environ["INVPROB_DATA"])
