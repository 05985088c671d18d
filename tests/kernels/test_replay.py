import torch

from semigcn.kernels.replay import Replay


def test_replay_reads_the_current_inputs_without_calling_the_function():
    replay = Replay(torch.get_default_device())
    state = torch.ones(3)
    call_count = 0

    def double_state():
        nonlocal call_count
        call_count += 1
        return state.mul_(2).sum() + 1

    assert [replay(double_state).item() for _ in range(5)] == [7, 13, 25, 49, 97]
    assert call_count == (3 if state.is_cuda else 2)  # a CUDA graph capture is one more call


def test_function_with_data_dependent_control_flow_is_not_recorded():
    replay = Replay(torch.get_default_device())
    state = torch.zeros(())

    def increment_state():
        state.add_(1)
        return state * (10 if state > 3 else 1)

    assert [replay(increment_state).item() for _ in range(5)] == [1, 2, 3, 40, 50]


def test_function_that_exceeds_the_memory_limit_is_not_recorded(monkeypatch):
    monkeypatch.setattr("semigcn.kernels.replay.MAX_RECORDED_BYTES", {"cpu": 100, "cuda": 100})
    replay = Replay(torch.get_default_device())
    state = torch.ones(100)
    call_count = 0

    def allocate_output():
        nonlocal call_count
        call_count += 1
        return state + 1

    for _ in range(4):
        replay(allocate_output)
    assert call_count == 4
