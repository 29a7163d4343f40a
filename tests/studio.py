"""The real studio command, for tests to talk to."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

QUICK = {"size": 64, "polish": 2}


@contextmanager
def running(folder, *options, **environment):
    command = [sys.executable, "-m", "vct", "studio", "--model=mini", *options]
    command += [f"--shelf={folder / 'shelf'}", f"--history={folder / 'history'}"]
    environment |= {"VCT_CACHE": str(folder / "cache")}
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=os.environ | environment, text=True
    ) as run:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", run.stderr.readline())[0]
        finally:
            run.terminate()
            errors = run.communicate(timeout=30)[1]
    assert "Traceback" not in errors, errors


class Client(httpx.Client):
    def __init__(self, address):
        super().__init__(base_url=address, trust_env=False, timeout=60)

    def add(self, file):
        uploaded = self.post("/api/pictures", content=file.read_bytes()).raise_for_status()
        return {"id": uploaded.json()["id"], "name": file.name}

    def submit(self, content, reference, **settings):
        order = {"content": self.add(content), "reference": self.add(reference)}
        job = self.post("/api/jobs", json=order | {"settings": QUICK | settings})
        return job.raise_for_status().json()["id"]

    def wait(self, key, until=("done", "failed", "cancelled")):
        while (job := self.get(f"/api/jobs/{key}").json())["status"] not in until:
            assert job["status"] in ("queued", "running"), job
            time.sleep(0.05)
        return job
