import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from causalarena.environment import environment
from causalarena.execution.connection import local_ray
from causalarena.results import tracking
from tests.helpers.paths import REFERENCE
from tests.helpers.study import Study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread_of_linear_algebra():
    """Each core has a process of tests already, and further threads would spin while they wait for one."""
    import scipy.linalg  # noqa: F401  (only libraries that are loaded can be limited)

    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def reference_file():
    """Find a file of the reference folder, or skip the test."""

    def find(name):
        if not (REFERENCE / name).exists():
            pytest.skip(f"the reference file {name} is not beside the checkout")
        return REFERENCE / name

    return find


@pytest.fixture(scope="module")
def ray_cluster():
    with local_ray(cpus=2):
        yield


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture(scope="module")
def quiet_mlflow():
    """For tests that use MLflow's client themselves: it contacts no other host, and tries no request twice."""
    with environment(tracking.QUIET | dict(tracking.RETRIES, MLFLOW_HTTP_REQUEST_MAX_RETRIES="0")):
        yield


@pytest.fixture
def no_repeats(monkeypatch):
    """For tests that count calls: a run does not repeat any to test its plugins."""
    monkeypatch.setattr("causalarena.execution.run.require_repeatable", lambda *_: None)
    monkeypatch.setattr("causalarena.execution.run.mark_unrepeatable", lambda sweep, *_: sweep)
