"""A sharded model in `torch.distributed.checkpoint` and in `torch.save`."""

# REQUIRES: python-package
# RUN: %pytest %s

import mc2
import pytest
import torch
import torch.distributed.checkpoint as dcp
from mc2.torch import freeze, full_state_dict, invariant, parallelize
from models import digest, run, tiny, tokens
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict


@pytest.fixture
def on_ranks(tmp_path, monkeypatch):
    """Each rank is a process, in a process group."""

    def rank(comm, body):
        store = f"file://{tmp_path}/store-{comm.size}"
        torch.distributed.init_process_group("gloo", store, rank=comm.rank, world_size=comm.size)
        return body(comm)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return lambda ranks, body: mc2.spawn(rank, ranks, [body])


def digests(state):
    return {name: digest(tensor) for name, tensor in state.items()}


def blank(model):
    for parameter in model.parameters():
        parameter.data.zero_()
    return model


def even():
    """Its shards on two ranks have one shape."""
    return tiny("llama", num_attention_heads=4, num_key_value_heads=2, vocab_size=512)


def step(model, optimizer):
    ids = tokens(8)[None]
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize(
    ("kind", "save", "ranks"),
    [
        pytest.param("gpt2", dcp.save, (2, 3), id="fused and tied weights"),
        pytest.param("llama", dcp.save, (4, 2), id="a rank with no head"),
        pytest.param("llama", lambda *a, **k: dcp.async_save(*a, **k).result(), (2, 1), id="async"),
    ],
)
def test_a_checkpoint_loads_on_other_ranks(on_ranks, tmp_path, kind, save, ranks):
    def store(comm):
        save(parallelize(tiny(kind), comm).state_dict(), checkpoint_id=tmp_path / "saved")

    def load(comm):
        model = freeze(parallelize(blank(tiny(kind)), comm))
        state = model.state_dict()
        dcp.load(state, checkpoint_id=tmp_path / "saved")
        model.load_state_dict(state)
        return digests(full_state_dict(model)), digest(run(model, tokens(5)))

    on_ranks(ranks[0], store)
    loaded = on_ranks(ranks[1], load)
    with invariant():
        model = tiny(kind)
        assert loaded == [(digests(model.state_dict()), digest(run(model, tokens(5))))] * ranks[1]


def test_training_resumes_with_the_optimizers_state(on_ranks, tmp_path):
    def body(comm):
        def start(model):
            return parallelize(model, comm), torch.optim.AdamW(model.parameters())

        def state_of(model, optimizer):
            return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

        first, second, control = start(even()), start(blank(even())), start(blank(even()))
        step(*first)
        dcp.save(state_of(*first), checkpoint_id=tmp_path / "saved")
        state = state_of(*second)
        dcp.load(state, checkpoint_id=tmp_path / "saved")
        set_state_dict(
            *second, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        control[0].load_state_dict(state["model"])
        for each in (first, second, control):
            step(*each)
        return [digests(full_state_dict(model)) for model, _ in (first, second, control)]

    for uninterrupted, resumed, without_moments in on_ranks(2, body):
        assert uninterrupted == resumed != without_moments


def test_a_save_that_would_lose_a_shard_is_refused(on_ranks, tmp_path):
    def body(comm):
        model = parallelize(even(), comm)
        optimizer = torch.optim.Adafactor(model.parameters())
        step(model, optimizer)
        model = parallelize(even(), comm)
        state, folder = model.state_dict(), tmp_path / "saved"
        with pytest.raises(dcp.CheckpointException, match=r"embed_tokens\.weight differs between"):
            dcp.save({name: each.bfloat16() for name, each in state.items()}, checkpoint_id=folder)
        with pytest.raises(dcp.CheckpointException, match="row_var differs between ranks"):
            dcp.save(optimizer.state_dict(), checkpoint_id=folder)
        with pytest.raises(dcp.CheckpointException, match=r"of \[256, 144\] out of \[512, 144\]"):
            dcp.save(state, checkpoint_id=folder, no_dist=True)
        assert not (folder / ".metadata").exists()
        dcp.save(full_state_dict(model) | {"step": torch.tensor(comm.rank)}, checkpoint_id=folder)

    on_ranks(2, body)


def test_another_ranks_file_is_refused(on_ranks, tmp_path):
    def body(comm):
        model = parallelize(even(), comm)
        expected = digests(model.state_dict())
        torch.save(model.state_dict(), tmp_path / f"{comm.rank}.pt")
        torch.distributed.barrier()
        with pytest.raises(mc2.InvalidArgumentError, match="embed_tokens.weight is another rank's"):
            model.load_state_dict(torch.load(tmp_path / f"{1 - comm.rank}.pt"))
        blank(model).load_state_dict(torch.load(tmp_path / f"{comm.rank}.pt"))
        assert digests(model.state_dict()) == expected

    on_ranks(2, body)
