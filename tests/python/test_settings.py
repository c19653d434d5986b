import asyncio
import functools
import sys
import threading

import pytest
import torch
from torch.utils.checkpoint import checkpoint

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
    x.register_hook(lambda grad: seen.append(ww._settings.current(grad)[:3]))
    loss = (x * 2).sum()
    with ww.tuning(), ww.options(sm_limit=64):
        loss.backward(retain_graph=True)
    loss.backward()
    assert seen == [(True, 64, False), PLAIN]


def test_a_task_keeps_its_blocks_to_itself_and_its_children(host):
    async def tuner():
        with ww.tuning():
            await asyncio.sleep(0)
            return await asyncio.to_thread(settings_of_a_call, host)

    async def limited():
        with ww.options(sm_limit=8):
            return settings_of_a_call(host)

    async def plain():
        return settings_of_a_call(host)

    async def together():
        return await asyncio.gather(tuner(), limited(), plain())

    assert asyncio.run(together()) == [(True, 0, False), (False, 8, False), PLAIN]
    assert settings_of_a_call(host) == PLAIN


def settings_on_autograds_thread():
    """Autograd moves to a thread of its own, as it does for a GPU, once backward passes nest 60 deep."""
    seen = []

    def descend(depth, _grad=None):
        if depth == 0:
            seen.append((threading.get_ident(), ww._settings.current(torch.ones(1))[:3]))
            return
        with torch.enable_grad():
            x = torch.ones((), requires_grad=True)
            x.register_hook(functools.partial(descend, depth - 1))
            (x * 2).backward()

    descend(64)
    ((thread, settings),) = seen
    assert thread != threading.get_ident()
    return settings


def test_autograds_threads_follow_the_context_that_started_the_pass(host):
    def step():
        settings_of_a_call(host)
        return settings_on_autograds_thread()

    async def main():
        with ww.tuning():
            inside = await asyncio.to_thread(step)
        return inside, await asyncio.to_thread(step)

    with ww.options(sm_limit=8):
        assert settings_on_autograds_thread() == (False, 8, False)
    assert settings_on_autograds_thread() == PLAIN
    assert asyncio.run(main()) == ((True, 0, False), PLAIN)


def test_a_backward_pass_ignores_the_blocks_of_tasks_that_wait(host):
    async def train(block):
        with block:
            await asyncio.sleep(0)
            if sys.version_info < (3, 12):  # a task's context cannot be read there
                settings_of_a_call(host)
            return settings_on_autograds_thread()

    async def together():
        return await asyncio.gather(train(ww.options(sm_limit=8)), train(ww.tuning()), train(ww.options()))

    assert asyncio.run(together()) == [(False, 8, False), (True, 0, False), PLAIN]


def once(block, x):
    return checkpoint(block, x, use_reentrant=False)


def reentrant(block, x):
    return checkpoint(block, x, use_reentrant=True)


def offloaded(block, x):
    with torch.autograd.graph.save_on_cpu():
        return block(x)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("outer", [once, reentrant])
@pytest.mark.parametrize("inner", [lambda block, x: block(x), once, reentrant, offloaded])
@pytest.mark.parametrize(
    ("forward", "backward"),
    [({"batch_invariant": True}, {}), ({}, {"sm_limit": 8}), ({"sm_limit": 4}, {"batch_invariant": True})],
)
def test_a_checkpoint_is_recomputed_under_the_options_of_its_forward_pass(
    randn, outer, inner, forward, backward
):
    x, seen = randn(8, 8, grad=True), []

    def block(x):
        with ww.options(sm_limit=2):
            within = ww._settings.current(x)
        seen.append((within, ww._settings.current(x)))
        return x.sin()

    with ww.options(**forward):
        y = outer(lambda x: inner(block, x).sin(), x)
    at_the_end = []
    x.register_hook(lambda grad: at_the_end.append(ww._settings.current(grad)))
    with ww.options(**backward):
        y.sum().backward()
    wanted = ww._settings.Settings(**forward)
    assert len(seen) > 1
    assert set(seen) == {(wanted._replace(sm_limit=2), wanted)}
    assert at_the_end == [ww._settings.Settings(**backward)]


@pytest.mark.parametrize("run", [once, reentrant])
def test_a_recomputation_is_tuned_only_inside_tuning(host, run):
    x, seen = torch.ones(8, 8, requires_grad=True), []
    with ww.tuning(), ww.options(sm_limit=4):
        y = run(lambda x: seen.append(settings_of_a_call(host)) or x.sin(), x)
    y.sum().backward()
    assert seen == [(True, 4, False), (False, 4, False)]


def test_a_block_holds_inside_compiled_code(host):
    @torch.compile(backend="aot_eager")
    def run(x):
        with ww.options(sm_limit=4):
            return ww.linear(x, x)

    for _ in range(2):
        run(torch.ones(8, 8))
        assert host.last_settings() == (False, 4, False)
        assert settings_of_a_call(host) == PLAIN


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
