"""Results in S3, against moto's server on loopback."""

import shutil
import threading
import time
from contextlib import nullcontext

import pytest
from pandas.testing import assert_frame_equal

import causalarena
from causalarena import InfrastructureError, InputError
from causalarena.errors import without_secrets
from causalarena.results.store import Bucket, Store


@pytest.fixture
def uri(monkeypatch, tmp_path):
    import requests
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    requests.post(f"http://{endpoint}/moto-api/reset", timeout=10).raise_for_status()
    requests.put(f"http://{endpoint}/studies", timeout=10).raise_for_status()
    yield f"s3://key:hush@studies/mine?scheme=http&region=us-east-1&endpoint_override={endpoint}"
    server.stop()


def test_a_sweep_resumes_from_the_object_store_alone_and_heals_there(study, uri, tmp_path):
    study.sweep(replicates=20)
    local = study.run().export().drop(columns="seconds")
    study.run(out=uri, replicates=12)
    shutil.rmtree(tmp_path / "cache")  # another machine
    assert study.run(out=uri).fits_run == 8
    shutil.rmtree(tmp_path / "cache")
    assert_frame_equal(causalarena.export(uri).drop(columns="seconds"), local)
    assert causalarena.run(uri, workers=0, report=False, tracking=False).fits_run == 0

    store = Store(uri)
    assert Store(uri.replace("hush", "rotated")).folder == store.folder
    assert without_secrets(f"{uri}&sig=x") == uri.replace("key:hush@", "")
    store._bucket.write("fits/interrupted.parquet", b"")
    store.write(damaged := store.parts()[0], b"PAR1")
    with pytest.raises(InfrastructureError, match=f"cannot read s3://studies/mine/{damaged}"):
        study.run(out=uri)
    store._bucket._system.delete_file(f"studies/mine/{damaged}")
    assert study.run(out=uri).fits_run == 1

    with pytest.raises(InfrastructureError, match="cannot write to s3://absent/mine") as refusal:
        study.run(out=uri.replace("studies", "absent"))
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, InfrastructureError])
def test_fits_go_on_during_an_upload_and_the_run_waits_for_it_however_it_ends(study, uri, monkeypatch, ending):
    write, append, appended, third = Bucket.write, Store.append, [], threading.Event()

    def slow_write(bucket, name, data):
        if name.startswith("fits/"):
            assert third.wait(30), "the run waited for an upload"
            time.sleep(0.1)
            if failing.acquire(blocking=False):
                raise InfrastructureError("the store is gone")
        write(bucket, name, data)

    def counted(store, *arguments):
        append(store, *arguments)
        appended.append(store)
        if len(appended) == 3:
            third.set()
            if ending is KeyboardInterrupt:
                raise KeyboardInterrupt

    failing = threading.Semaphore(failures := int(ending is InfrastructureError))
    monkeypatch.setattr(Bucket, "write", slow_write)
    monkeypatch.setattr(Store, "append", counted)
    monkeypatch.setattr("causalarena.execution.blocks.TASK_SECONDS", 1e-9)  # one fit in each part
    study.sweep(replicates=3)
    with pytest.raises(ending) if ending else nullcontext():
        assert study.run(out=uri).fits == 3
    uploaded = sorted(name for name in Bucket(uri).names() if name.startswith("fits/"))
    assert (len(uploaded), Store(uri).parts()) == (3 - failures, uploaded)
    assert study.run(out=uri).fits_run == failures


def test_a_file_uri_is_a_folder_and_an_unknown_scheme_is_refused(study):
    study.sweep()
    assert study.run(out=(study.folder / "a b").as_uri()).folder == study.folder / "a b"
    with pytest.raises(InputError, match="no URI of an object store"):
        study.run(out="s4://bucket/folder")
