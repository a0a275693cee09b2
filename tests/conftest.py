import sys

import pytest

from tests import data
from xtml_grammar import Tokenizer

# These have environments of their own; see the Makefile.
collect_ignore = ["servers", "with_outlines"]


def pytest_addoption(parser):
    described = "skip the tests that need more than the core and llguidance"
    parser.addoption("--core", action="store_true", help=described)


def _lacks_a_library(config, error):
    """Under --core, whether a test failed only to import what the other environments have."""
    while error and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    name = error.name.partition(".")[0] if error else None
    return config.getoption("core") and name not in (None, "xtml_grammar", "tests", "llguidance")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and _lacks_a_library(collector.config, report.call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (collector.nodeid, 0, "needs a library")
        # pytest keeps the half-run module, and another test file may import from it.
        sys.modules.pop(collector.nodeid.removesuffix(".py").replace("/", "."), None)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.excinfo and _lacks_a_library(item.config, call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (item.location[0], 0, "needs a library")
    return report


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer.builtin()


@pytest.fixture(scope="session")
def k3():
    """K3's real vocabulary where XTML_DATA has it, else the built-in one."""
    return data.k3_tokenizer()
