"""Runs what the scheduler has chosen: the model on the new tokens, and then the sampler."""

from collections.abc import Mapping
from typing import Any

import mc2
import numpy as np
import torch
from mc2._generate.paged_model import PagedModel

from . import sampling
from .requests import Answer, Request, Row

#: A call of the model returns the logits of at most so many tokens, which bounds its memory.
_MOST_ROWS = 256


class Runner:
    def __init__(self, model: PagedModel, vocabulary: int, logprobs_mode: str) -> None:
        self.model = model
        self.requests: dict[str, Request] = {}
        self._vocabulary = vocabulary
        self._scores_logits = logprobs_mode.endswith("logits")
        self._scores_processed = logprobs_mode.startswith("processed")
        # What `compute` leaves for `sample`.
        self._answers: dict[str, Answer] = {}
        self._due: list[tuple[Request, Row]] = []

    def _find_fault(self, request: Request) -> str | None:
        # vLLM checks tokens against the tokenizer, which may have more than the model.
        if request.largest_token >= self._vocabulary:
            return f"it has the token {request.largest_token}, but the model has {self._vocabulary}"
        missing = request.scored_positions[len(request.prompt_scores) :]
        if missing and missing[0] < request.computed:
            return "it wants the logprobs of a prompt that came from the prefix cache"
        return None

    def compute(self, counts: Mapping[str, int]) -> None:
        """Takes so many more tokens of each request into the cache."""
        self._answers, self._due = {name: Answer() for name in counts}, []
        running = [self.requests[name] for name in counts]
        tokens: list[int] = []
        positions: list[int] = []
        owners: list[int] = []
        wanted: list[int] = []
        for row, request in enumerate(running):
            span = range(request.computed, request.computed + counts[request.name])
            new = request.tokens[span.start : span.stop]
            error = self._answers[request.name].error = self._find_fault(request)
            if error:
                # Its blocks are still filled, since the prefix cache may already list them.
                new = [min(each, self._vocabulary - 1) for each in new]
            else:
                scored = request.scored_positions
                own = [*range(max(span.start, scored.start), min(span.stop, scored.stop))]
                own += [span[-1]] * (span.stop == len(request.tokens))
                wanted += [len(tokens) + each - span.start for each in own]
            tokens += new
            positions += span
            owners += [row] * len(span)
        table = np.zeros((len(running), max(len(each.blocks) for each in running)), np.int64)
        for row, request in enumerate(running):
            table[row, : len(request.blocks)] = request.blocks
        columns, begin = np.array([tokens, positions, owners]), 0
        for first in range(0, max(len(wanted), 1), _MOST_ROWS):
            places = wanted[first : first + _MOST_ROWS]
            end = len(tokens) if first + _MOST_ROWS >= len(wanted) else places[-1] + 1
            inputs = *columns[:, begin:end], table, np.array(places or [begin]) - begin
            logits = self.model(*map(torch.from_numpy, inputs)).numpy()
            for place, row_of_logits in zip(places, logits, strict=False):
                self._take(running[owners[place]], positions[place], row_of_logits)
            begin = end

    def _take(self, request: Request, position: int, row: Row) -> None:
        if position + 1 == len(request.tokens):
            self._due.append((request, row))
        else:
            token, others = request.tokens[position + 1], request.options.prompt_logprobs
            request.prompt_scores.append(sampling.score(row, token, others, self._scores_logits))

    def _draw(self, logits: Row, requests: list[Request]) -> list[int | None]:
        try:
            return [*sampling.draw_tokens(logits, requests)]
        except mc2.InvalidArgumentError:
            if len(requests) == 1:
                return [None]
            return [self._draw(logits[n : n + 1], [each])[0] for n, each in enumerate(requests)]

    def sample(self, grammars: Mapping[str, Any]) -> dict[str, Answer]:
        """`grammars` has the bitmask of each request with structured output."""
        due, self._due = self._due, []
        if not due:
            return self._answers
        requests, logits = [request for request, _ in due], np.stack([row for _, row in due])
        for request, row in zip(requests, logits, strict=True):
            with np.errstate(all="ignore"):  # The sampler refuses what is not finite.
                sampling.adjust(row, request, grammars.get(request.name))
        drawn = self._draw(logits, requests)
        for (request, raw), adjusted, token in zip(due, logits, drawn, strict=True):
            answer, options = self._answers[request.name], request.options
            if token is None:
                answer.error = f"no token can be drawn: the largest logit is {adjusted.max()}"
                continue
            if options.num_logprobs is not None:
                row = sampling.as_sampled(adjusted, options) if self._scores_processed else raw
                others = options.logprob_token_ids or options.logprobs
                answer.scores = sampling.score(row, token, others, self._scores_logits)
            if options.prompt_logprobs is not None and len(request.tokens) == request.prompt_length:
                answer.prompt_scores, request.prompt_scores = request.prompt_scores, []
            answer.token = token
            request.tokens.append(token)
        return self._answers
