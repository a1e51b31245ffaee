"""An embedded worker: the ordinary Worker, started by a supervisor instead of by `fleet worker`."""

from __future__ import annotations

import json
import logging
import os
import sys
from typing import Any

from fleet.cluster.worker.worker import Worker
from fleet.core.errors import FleetError
from fleet.engine.addresses import App
from fleet.forks import when_parent_leaves


def main(app: str, errors: int, queues: list[str], **options: Any) -> None:
    logging.basicConfig(format="%(asctime)s [%(process)d] %(levelname)s %(message)s")
    worker: Worker | None = None
    when_parent_leaves(lambda: worker.stop() if worker else os._exit(0))
    try:
        os.environ["FLEET_LOADING_APP"] = str(os.getpid())
        loaded = App.load(app)
        del os.environ["FLEET_LOADING_APP"]
        named = sorted({agent.queue for agent in loaded.paths if agent.queue} - set(queues))
        worker = Worker(loaded, queues=[*queues, *named], **options)
        worker.run()
    except FleetError as error:
        logging.exception("The worker cannot start.")
        os.write(errors, f"{error}\0".encode())
        sys.exit(1)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
