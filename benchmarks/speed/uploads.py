"""What a slow object store costs a run: moto's S3 server on loopback, with a delay before each answer.

Usage: python -m benchmarks.speed.uploads
The fits sleep, so that the workers need no idle cores. It exits 1 if the store costs over 5%.
"""

import logging
import sys
import tempfile
import time
from contextlib import nullcontext
from unittest.mock import patch

import causalarena
from benchmarks.speed.trivial import Mean, Normal
from causalarena.environment import environment
from causalarena.execution.connection import local_ray
from causalarena.results.store import Store

WORKERS, FITS, FIT_SECONDS, DELAY_SECONDS = 4, 60, 1.0, 0.1


class Sleeping(Mean):
    name = "sleeping"

    def estimate(self, data, context):
        time.sleep(FIT_SECONDS)
        return super().estimate(data, context)


def fits_a_second(out):
    """Over the last two thirds of the fits, by when every worker has started."""
    stored, append = [], Store.append

    def timed(store, batch, *rest):
        append(store, batch, *rest)
        stored.extend(time.perf_counter() for rows in batch for _ in rows["cell"])

    quiet = {"report": False, "tracking": False, "progress": False}
    with patch.object(Store, "append", timed):
        causalarena.run(scenarios=[Normal()], estimators=[Sleeping()], replicates=FITS, out=out, **quiet)
    return (FITS - FITS // 3) / (stored[-1] - stored[FITS // 3 - 1])


def slow_store():
    """Start the server, and return the URI of a bucket in it with a place for a folder's name."""
    import requests
    from moto.server import DomainDispatcherApplication, ThreadedMotoServer

    answer = DomainDispatcherApplication.__call__
    DomainDispatcherApplication.__call__ = lambda *request: time.sleep(DELAY_SECONDS) or answer(*request)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    requests.put(f"http://{endpoint}/studies", timeout=60).raise_for_status()
    return f"s3://key:secret@studies/{{}}?scheme=http&region=us-east-1&endpoint_override={endpoint}"


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        environment({"AWS_EC2_METADATA_DISABLED": "true", "XDG_CACHE_HOME": folder}),
        local_ray(cpus=WORKERS),
    ):
        uri = slow_store()
        on_disk, uploaded = fits_a_second(f"{folder}/disk"), fits_a_second(uri.format("background"))
        with patch.object(Store, "uploading_in_background", nullcontext):
            waiting = fits_a_second(uri.format("waiting"))
    print(f"fits a second on {WORKERS} workers: {on_disk:.1f} on disk, {uploaded:.1f} in the store")
    print(f"  and {waiting:.1f} if the driver waits for each upload")
    sys.exit(uploaded < 0.95 * on_disk)
