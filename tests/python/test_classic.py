import pytest

from warpwright import classic


def test_gives_the_check_values_on_an_h100():
    split = classic.estimate(16, 4096, 4096, classic.Config(64, 128, split_k=4), gpu="h100")
    assert (split.compute_us, split.load_us, split.store_us) == pytest.approx(
        (3.853, 11.545, 1.243), abs=5e-4
    )
    assert classic.estimate(4096, 4096, 4096, gpu="h100").time_us == pytest.approx(271.758, abs=5e-4)


def test_takes_a_gpu_of_ones_own():
    half = classic.Gpu(90, 66, 1980, 3352, 232448)
    assert classic.tflops(132, 4, gpu=half) == pytest.approx(classic.tflops(132, 4, gpu="h100", dtype="fp32"))


def test_prunes_by_memory_type_and_depth():
    depths = [classic.Config(stages=stages) for stages in (9, 4, 3, 2)]
    split = classic.Config(split_k=2)
    assert classic.prune([*depths, split], gpu="h100") == [depths[3], depths[2]]
    assert classic.prune([split], gpu="h100", dtype="fp16") == [split]


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((1, 1, 1), {"gpu": "h900"}, "h900"),
        ((1, 1, 1), {"gpu": "h100", "dtype": "fp64"}, "fp64"),
        ((0, 1, 1), {"gpu": "h100"}, "m must be positive"),
        ((1.5, 1, 1), {"gpu": "h100"}, "whole numbers"),
        ((1, 1, 1, (128, 128)), {"gpu": "h100"}, "classic.Config"),
    ],
)
def test_a_bad_argument_is_named(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        classic.estimate(*arguments, **options)
