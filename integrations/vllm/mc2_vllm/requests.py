"""What a rank knows of a request, and of the answer to it."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Scores(NamedTuple):
    """For one position: the token that came, and then the others that were asked for."""

    tokens: list[int]
    values: list[float]
    rank: int


@dataclass
class Request:
    name: str
    #: vLLM's SamplingParams.
    options: Any
    #: The prompt, and what has been drawn.
    tokens: list[int]
    prompt_length: int
    blocks: list[int]
    #: So many tokens are in the cache.
    computed: int
    prompt_scores: list[Scores] = field(default_factory=list)

    def __post_init__(self) -> None:
        seed = self.options.seed
        if seed is None:  # All ranks must draw alike, and vLLM's names have a random part.
            seed = int.from_bytes(hashlib.sha256(self.name.encode()).digest()[:8])
        self.seed: int = (seed + 2**63) % 2**64 - 2**63
        self.largest_token = max(self.tokens)

    @property
    def output(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def scored_positions(self) -> range:
        """Those of the prompt whose logits give the next token's logprob."""
        if self.options.prompt_logprobs is None or len(self.tokens) > self.prompt_length:
            return range(0)
        return range(self.options.prompt_logprob_start or 0, self.prompt_length - 1)


@dataclass
class Answer:
    """It is empty while a prompt is still being read."""

    token: int | None = None
    scores: Scores | None = None
    prompt_scores: list[Scores] | None = None
    #: Why the request has failed. The others of its step go on.
    error: str | None = None


#: f32 logits, or logprobs, of one position.
Row = NDArray[np.float32]
