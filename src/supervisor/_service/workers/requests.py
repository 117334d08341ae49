"""What a worker asks of the runtime for its tools: settings, commands, jobs and progress."""

import json
from collections.abc import Mapping

from supervisor._api.calls import Progress
from supervisor._common.documents import Document
from supervisor._service.workers.jobs import GenerationJobs
from supervisor._service.workers.owners import RunningCall, refuse_command
from supervisor._service.workers.process import WorkerProcess
from supervisor._store import Settings
from supervisor._worker import protocol

_MASKED = ("notifications/progress", "notifications/message")
_NOT_TEXT = {"progressToken", "level"}


def configuration(wanted: protocol.WantSettings, settings: Settings) -> protocol.Configure:
    values = settings.values()
    if wanted.keys is not None:
        values = {key: value for key, value in values.items() if key in wanted.keys}
    return protocol.Configure(json.dumps(values))


def serve_request(
    message: protocol.ToRuntime,
    worker: WorkerProcess,
    calls: Mapping[int, RunningCall],
    jobs: GenerationJobs,
) -> None:
    """A message may name a call that has ended since it was sent."""
    match message:
        case protocol.RunCommand():
            call = calls.get(message.call)
            if call is None:
                refuse_command(worker, message.id)
            elif call.open and (refusal := jobs.refusal_of(message.spec)):
                refuse_command(worker, message.id, refusal)
            else:
                call.run_command(message)
        case protocol.StopCommand() if call := calls.get(message.call):
            call.stop_command(message.id)
        case protocol.ReportProgress() if (call := calls.get(message.call)) and call.on_progress:
            call.on_progress(Progress(message.done, message.total, worker.mask(message.message)))
        case protocol.Relayed(call=int(number)) if (call := calls.get(number)) and call.on_progress:
            call.on_progress(Progress(relayed=relayed_message(message, worker)))
        case protocol.AskJob():
            jobs.ask(message)
        case protocol.StartJob():
            jobs.start(message, calls.get(message.call))
        case protocol.Withdraw():
            jobs.withdraw(message.id)


def relayed_message(relayed: protocol.Relayed, worker: WorkerProcess) -> Document:
    """Progress and logs are masked, as those of any package are."""
    message: Document = json.loads(relayed.message)
    if message["method"] in _MASKED and "id" not in message:
        params = message["params"]
        params |= {key: worker.mask(params[key]) for key in params.keys() - _NOT_TEXT}
    return message
