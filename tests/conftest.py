import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture
def survey():
    """Two treatments, three instruments, uneven clusters, weights and heteroskedastic errors."""
    rng = np.random.default_rng(1)
    n = 600
    frame = pd.DataFrame(rng.normal(size=(n, 6)), columns=["z1", "z2", "z3", "w1", "w2", "hidden"])
    frame["region"] = rng.choice(list("abcd"), n)
    frame["firm"] = rng.integers(40, size=n)
    frame["weight"] = rng.uniform(0.3, 3, n)
    frame["d"] = frame.z1 + 0.5 * frame.z2 + 0.3 * frame.w1 + frame.hidden + rng.normal(size=n)
    frame["d2"] = frame.z3 - 0.5 * frame.z2 + frame.hidden + rng.normal(size=n)
    noise = rng.normal(size=n) * (1 + frame.z1.abs()) + rng.normal(size=40)[frame.firm]
    frame["y"] = 1 + frame.d + frame.w1 + (frame.region == "b") + frame.hidden + noise
    return frame
