"""Translates between the scheduler's messages and the runner."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsLists, LogprobsTensors, ModelRunnerOutput

from ..requests import Answer, Request, Scores


@dataclass
class Output(ModelRunnerOutput):  # type: ignore[misc]
    failed: list[str] = field(default_factory=list)


def update_requests(requests: dict[str, Request], step: Any) -> None:
    """A preempted request comes back as a new one."""
    for name in step.finished_req_ids | (step.preempted_req_ids or set()):
        requests.pop(name, None)
    for new in step.scheduled_new_reqs:
        requests[new.req_id] = Request(
            new.req_id,
            new.sampling_params,
            list(new.prefill_token_ids),
            new.prompt_len,
            list(new.block_ids[0]),
            new.num_computed_tokens,
        )
    known = step.scheduled_cached_reqs
    changes = zip(known.req_ids, known.new_block_ids, known.num_computed_tokens, strict=True)
    for name, blocks, computed in changes:
        requests[name].blocks += blocks[0] if blocks else ()
        requests[name].computed = computed


def _tabulate(rows: Sequence[Scores | None]) -> tuple[Any, Any, Any]:
    """Short rows repeat their first token, so that padding adds none to an answer."""
    width = max((len(each.tokens) for each in rows if each), default=1)
    tokens = np.zeros((len(rows), width), np.int64)
    values = np.zeros((len(rows), width), np.float32)
    for place, each in enumerate(rows):
        if each:
            for table, own in ((tokens, each.tokens), (values, each.values)):
                table[place] = own + own[:1] * (width - len(own))
    return tokens, values, np.array([each.rank if each else 0 for each in rows], np.int64)


def write_output(answers: dict[str, Answer]) -> Any:
    output: Any = Output(list(answers))
    output.sampled_token_ids = [[] if a.token is None else [a.token] for a in answers.values()]
    output.failed = [name for name, each in answers.items() if each.error]
    if any(each.scores for each in answers.values()):
        output.logprobs = LogprobsLists(*_tabulate([each.scores for each in answers.values()]))
    for name, each in answers.items():
        if each.prompt_scores is not None:
            tables = map(torch.from_numpy, _tabulate(each.prompt_scores))
            output.prompt_logprobs_dict[name] = LogprobsTensors(*tables)
    return output
