import os

import pytest
from hypothesis import settings

from tests import public_data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, layer tables and cell libraries."""
    folder = public_data.find()
    if folder is None:
        pytest.skip("needs the public data: run `make data`")
    return folder


def fail_a_skip_in_ci(report):
    """CI has everything that the tests need, so a skip there hides a broken set-up."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Tests may not skip in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_a_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_a_skip_in_ci((yield))
