import threading

import pytest
import torch

import warpwright as ww

PLAIN = (False, 0, False)


def settings_of_a_call(host):
    ww.linear(torch.ones(2, 8), torch.ones(8, 8))
    return host.last_settings()


def test_blocks_nest_and_end(host):
    with ww.options(sm_limit=100):
        with ww.tuning(), ww.options(batch_invariant=True):
            assert settings_of_a_call(host) == (True, 100, True)
        assert settings_of_a_call(host) == (False, 100, False)
    with pytest.raises(KeyError), ww.tuning():
        raise KeyError
    assert settings_of_a_call(host) == PLAIN


def test_other_threads_do_not_tune(host):
    seen = []
    with ww.tuning():
        thread = threading.Thread(target=lambda: seen.append(settings_of_a_call(host)))
        thread.start()
        thread.join()
    assert seen == [PLAIN]


def test_a_backward_pass_takes_the_settings_of_its_caller(randn):
    seen = []
    x = randn(8, 8, grad=True)
    x.register_hook(lambda grad: seen.append(ww._settings.current(grad)))
    loss = (x * 2).sum()
    with ww.tuning(), ww.options(sm_limit=64):
        loss.backward(retain_graph=True)
    loss.backward()
    assert seen == [(True, 64, False), PLAIN]


def test_a_plan_is_kept_until_tuning_stores_a_winner(host):
    settings_of_a_call(host)
    before = host.plans_made()
    settings_of_a_call(host)
    assert host.plans_made() == before
    host.store_a_winner()
    settings_of_a_call(host)
    assert host.plans_made() == before + 1


@pytest.mark.parametrize("limit", [-1, 1.5, "64"])
def test_a_bad_sm_limit_is_named(limit):
    with pytest.raises(ValueError, match=f"not {limit!r}"), ww.options(sm_limit=limit):
        pass


def test_stats_names_its_counts():
    assert set(ww.stats()) >= {"hits", "neighbours", "misses", "fallbacks", "compilations"}
