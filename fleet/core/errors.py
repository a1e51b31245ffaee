"""The exceptions that users catch or raise."""

from __future__ import annotations


class FleetError(Exception):
    """A failure whose message names the cause and the fix. The CLI prints it without a traceback."""


class ToolError(Exception):
    """Raise it in a tool to tell the model that the call failed. The run goes on."""


class FatalToolError(FleetError):
    """Ends the run and every run above it. Running siblings are cancelled, and finished ones kept."""


class NoHumanError(FatalToolError):
    """A call needs a person's approval and there is nobody to ask."""


class Revise(Exception):
    """Raise it in an agent's `validate` function to send the answer back to the model with this feedback."""


class NotFound(FleetError, KeyError):
    """No job or run has this id."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class NoWorker(FleetError):
    """A job cannot start because no live worker serves its queue. The job stays stored."""


def describe(error: BaseException) -> str:
    """One storable line for an exception. Fleet's own messages stand without their class name."""
    text = str(error) if isinstance(error, FleetError) else f"{type(error).__name__}: {error}"
    return text.removesuffix(": ").encode(errors="backslashreplace").decode()
