"""An embedded worker: the ordinary Worker, started by a crew instead of by `fleet worker`."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
from typing import Any

from fleet.cluster.worker.worker import Worker
from fleet.core.errors import FleetError
from fleet.engine.addresses import App


def _stop_with_the_crew() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main(app: str, errors: int, queues: list[str], **options: Any) -> None:
    logging.basicConfig(format="%(asctime)s [%(process)d] %(levelname)s %(message)s")
    threading.Thread(target=_stop_with_the_crew, daemon=True).start()
    try:
        os.environ["FLEET_LOADING_APP"] = str(os.getpid())
        loaded = App.load(app)
        del os.environ["FLEET_LOADING_APP"]
        named = sorted({agent.queue for agent in loaded.paths if agent.queue} - set(queues))
        Worker(loaded, queues=[*queues, *named], **options).run()
    except FleetError as error:
        logging.exception("The worker cannot start.")
        os.write(errors, f"{error}\0".encode())
        sys.exit(1)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
