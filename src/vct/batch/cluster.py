"""A job on Ray: one model for each worker, and the same code for each picture."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import vct
from vct.batch.job import Job, Outcome
from vct.errors import VctError, explained, needs_extra

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


class Worker:
    """A fault that every picture would share travels back as text, as a picture's own does."""

    def __init__(
        self,
        model: dict[str, Any],
        job: dict[str, Any],
        folder: str,
        learned: "vct.Concept | None" = None,
    ) -> None:
        os.chdir(folder)  # paths mean what they do where the command was typed
        self.job = Job(vct.load(**model), **job)
        if learned and learned.recipe:
            from vct.cache import CacheEntry  # which imports PyTorch

            CacheEntry(learned.recipe).keep_concept(learned)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        pair, job = (Path(batch["content"][0]), Path(batch["output"][0])), self.job
        try:
            outcome, fault = job.write(*pair, job.draw(*pair, job.read(*pair), None)), ""
        except VctError as error:
            outcome, fault = Outcome("", "", ""), str(error)
        return {name: [value] for name, value in (outcome._asdict() | {"fault": fault}).items()}


def _learn(model: dict[str, Any], job: dict[str, Any], folder: str) -> Any:
    try:
        return Worker(model, job, folder).job.learn(None)
    except VctError as error:
        return str(error)


def run(
    job: Job,
    model: dict[str, Any],
    pairs: dict[Path, Path],
    report: Callable[[Outcome], None],
    address: str,
    workers: int | None,
) -> None:
    """`model` holds the arguments of `vct.load`. The address "local" starts Ray on this machine."""
    os.environ |= (variables := QUIET)
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray's switch for loopback only
        variables = variables | _same_threads(shared=(workers or 1) > 1)
    if model["device"].startswith("cuda:"):  # a worker sees its own card alone, as the first
        if address != "local":
            raise VctError("on a cluster Ray shares out the cards, so give --device cuda")
        os.environ["CUDA_VISIBLE_DEVICES"] = _card(int(model["device"].removeprefix("cuda:")))
        model = model | {"device": "cuda"}
    with needs_extra("ray"):
        import ray.data

    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    folder = str(Path.cwd())
    with (
        explained(f"cannot reach Ray at {address}", OSError, ValueError, RuntimeError),
        # The dashboard's process asks clouds' metadata servers where it is, statistics or none.
        patch(
            "ray._private.node.Node.start_api_server",
            lambda node, **_: setattr(node, "_webui_url", ""),
        ),
    ):
        ray.init(address, runtime_env={"env_vars": variables}, **quiet)
    try:
        with explained("Ray failed", ray.exceptions.RayError):
            count, each = _share_out(ray.cluster_resources(), ray.nodes(), model["device"], workers)
            described = {"arguments": job.arguments, "overwrite": job.overwrite}
            learned = None
            if job.shared.trains:
                learned = ray.get(ray.remote(**each)(_learn).remote(model, described, folder))
                if isinstance(learned, str):
                    raise VctError(learned)
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars, context.print_on_execution_start = False, False
            items = [
                {"content": str(content), "output": str(out)} for content, out in pairs.items()
            ]
            results = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
                Worker,
                fn_constructor_args=(model, described, folder, learned),
                compute=ray.data.ActorPoolStrategy(size=min(count, len(items))),
                batch_size=1,
                **each,
            )
            for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
                for *fields, fault in zip(
                    *(batch[n] for n in (*Outcome._fields, "fault")), strict=True
                ):
                    if fault:
                        raise VctError(fault)
                    report(Outcome(*map(str, fields)))
    finally:
        ray.shutdown()


def _card(index: int) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)


def _same_threads(shared: bool) -> dict[str, str]:
    """Another number of threads rounds otherwise, and polishing makes other strokes of that."""
    import torch  # which the command line's mistakes never wait for

    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    return threads | ({"OMP_WAIT_POLICY": "PASSIVE"} if shared else {})


def _share_out(
    resources: dict[str, float], nodes: list[dict[str, Any]], device: str, workers: int | None
) -> tuple[int, dict[str, Any]]:
    """How many workers, and what each reserves. By default one for each GPU, else each machine."""
    if resources.get("GPU") and device != "cpu":
        return min(workers or 10**6, int(resources["GPU"])), {"num_gpus": 1, "num_cpus": 1}
    cores = [int(n["Resources"]["CPU"]) for n in nodes if n["Alive"] and n["Resources"].get("CPU")]
    count = min(workers or len(cores), sum(cores))
    if not count:
        raise VctError("this Ray cluster has no CPU or GPU to work on")
    return count, {"num_cpus": max(min(cores) // -(-count // len(cores)), 1)}
