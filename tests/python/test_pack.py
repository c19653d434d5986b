"""`pack`: what it keeps, stores and refuses."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from four_bit import packed_on, published, random_weight, values_of

import warpwright as ww
from warpwright import _packed

BF16, FP16 = torch.bfloat16, torch.float16
STORED = Path(__file__).parents[1] / "fixtures/packed-v1/weights.pt"
FORMS = [
    ((37, 384), {}),
    ((2, 3, 17, 96), {"group": 32, "zeros": True, "scale_dtype": FP16}),
    ((20, 2880), {"group": 64, "zeros": True}),
    ((16, 768), {"group": 384, "zeros": True}),
    ((33, 134), {"group": 134}),
    ((1, 2), {"group": 2, "zeros": True}),
    ((3, 40, 2912), {"kind": "mxfp4"}),
]


def assert_holds(weight, arrays):
    for got, want in zip(_packed.unpack(weight), arrays, strict=True):
        assert got is want is None or (got.dtype == want.dtype and torch.equal(got.cpu(), want))


@pytest.mark.parametrize(("shape", "options"), FORMS)
def test_unpacking_and_widening_give_what_was_packed(shape, options, hopper_or_host):
    arrays = published(shape, **options)
    weight, n = packed_on(hopper_or_host, *arrays), shape[-2]
    assert (weight.shape, weight.device.type) == (shape, hopper_or_host)
    assert_holds(weight, arrays)
    for dtype, rows in ((BF16, slice(0, n)), (FP16, slice(16 if n > 19 else 0, max(n - 3, 1)))):
        wide = _packed.widen(weight.data, weight.packing, shape[-2:], rows, dtype)
        assert torch.equal(wide.cpu(), values_of(*arrays)[..., rows, :].float().to(dtype))


def test_any_strides_are_read_and_the_inputs_are_not_kept(hopper_or_host):
    arrays = published((24, 256), zeros=True)
    given = [array.to(hopper_or_host).T.contiguous().T for array in arrays]
    weight = ww.pack(*given)
    for array in given:
        array.zero_()
    assert_holds(weight, arrays)


@pytest.mark.parametrize(("shape", "options"), [FORMS[1], FORMS[4], FORMS[6]])
def test_copies_and_files_hold_the_published_order(shape, options, hopper_or_host):
    arrays, file = published(shape, **options), io.BytesIO()
    weight = packed_on(hopper_or_host, *arrays)
    torch.save(weight, file)
    assert arrays[0].numpy().tobytes() in file.getvalue()
    file.seek(0)
    for other in (torch.load(file), pickle.loads(pickle.dumps(weight)), copy.deepcopy(weight)):
        assert other.data.data_ptr() != weight.data.data_ptr()
        assert_holds(other, arrays)


def test_stored_weights_load(hopper_or_host):
    for weight, values in torch.load(STORED, map_location=hopper_or_host):
        arrays = (None if array is None else array.cpu() for array in _packed.unpack(weight))
        assert torch.equal(values_of(*arrays), values.cpu().double())
    with pytest.raises(ValueError, match="version 2, which needs a newer warpwright"):
        _packed._from_stored(2, "int4")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "nf4"}, "unknown format 'nf4'"),
        ({"codes": lambda c: c.char()}, "codes is torch.int8; use uint8"),
        ({"codes": lambda c: c[0]}, r"codes has shape \(128,\)"),
        ({"codes": lambda c: c[:0]}, "not empty"),
        ({"codes": lambda c: c.tolist()}, "codes must be a tensor"),
        ({"codes": lambda c: c[:, :48]}, "96 weights, and int4 takes groups of 32, 64"),
        ({"codes": lambda c: c[:4]}, r"scales has shape \(8, 2\), but codes of shape \(4, 128\)"),
        ({"scales": lambda s: s.float()}, "scales is torch.float32; use bfloat16 or float16"),
        ({"scales": lambda s: s / 0}, "scales holds inf"),
        ({"scales": lambda s: s * torch.nan}, "scales holds nan"),
        ({"zeros": lambda z: z * 0 + 16}, "zeros holds 16"),
        ({"zeros": lambda z: z[:, :1]}, r"zeros has shape \(8, 1\)"),
        ({"format": "mxfp4"}, "scales is torch.bfloat16; use uint8"),
        ({"format": "mxfp4", "scales": lambda s: s.byte()}, "mxfp4 takes no zeros"),
        ({"format": "mxfp4", "scales": lambda s: s.byte(), "zeros": None}, "mxfp4 takes groups of 32"),
        (
            {"format": "mxfp4", "scales": lambda s: s.byte().repeat(1, 4) + 255, "zeros": None},
            "255, which means NaN",
        ),
    ],
)
def test_bad_arguments_are_named(change, message, hopper_or_host):
    arrays = (array.to(hopper_or_host) for array in published((8, 256), zeros=True))
    given = dict(zip(("codes", "scales", "zeros"), arrays, strict=True))
    given |= {name: how(given[name]) if callable(how) else how for name, how in change.items()}
    with pytest.raises(ValueError, match=message):
        ww.pack(**given)


def test_cpu_tensors_are_refused():
    with pytest.raises(ValueError, match="codes is on cpu, but warpwright needs CUDA tensors"):
        ww.pack(*published((8, 128)))


@pytest.mark.parametrize(
    ("scale", "pair", "unfit"),
    [
        (torch.tensor(8192.0, dtype=FP16), 0x1F, ()),  # 7 steps either way
        (torch.tensor(8192.0, dtype=FP16), 0x08, (FP16,)),
        (torch.tensor(2.0**-24, dtype=BF16), 0x89, ()),
        (torch.tensor(1.5 * 2.0**-120, dtype=BF16), 0x89, (FP16,)),
        (torch.tensor(2.0**-121, dtype=BF16), 0x89, (BF16, FP16)),
        (torch.tensor(1.5 * 2.0**-24, dtype=BF16), 0x89, (FP16,)),
        (torch.tensor(1.5 * 2.0**-24, dtype=BF16), 0x88, ()),
        (torch.tensor(1e5, dtype=BF16), 0x88, (FP16,)),
        (torch.tensor(3e38, dtype=BF16), 0x8A, (BF16, FP16)),
        *[
            (torch.tensor(byte, dtype=torch.uint8), pair, unfit)
            for byte, pair, unfit in [
                (0, 0x80, ()),
                (39, 0x10, (BF16, FP16)),
                (40, 0x01, (FP16,)),
                (102, 0x01, (FP16,)),
                (103, 0x77, ()),
                (140, 0x77, ()),
                (141, 0x00, (FP16,)),
                (160, 0x77, (FP16,)),
                (161, 0x00, (BF16, FP16)),
            ]
        ],
    ],
)
def test_scales_that_a_type_cannot_hold_are_refused_when_they_meet_it(scale, pair, unfit, hopper_or_host):
    kind = "mxfp4" if scale.dtype is torch.uint8 else "int4"
    codes, scales, _ = published((4, 64), kind, 32, scale.dtype)
    codes[2, 16:], scales[2, 1] = pair, scale
    weight = packed_on(hopper_or_host, codes, scales)
    assert [dtype for dtype in (BF16, FP16) if weight.unfit[dtype]] == list(unfit)
    for dtype in unfit:
        with pytest.raises(ValueError, match=f"weight has a scale of .*, which {str(dtype)[6:]} activations"):
            ww.linear(torch.zeros(1, 64, dtype=dtype, device=hopper_or_host), weight)


def test_pytorchs_legacy_file_format_is_refused(host):
    file = io.BytesIO()
    torch.save(random_weight("cpu", (16, 128))[0], file, _use_new_zipfile_serialization=False)
    file.seek(0)
    with pytest.raises(ValueError, match="legacy file format"):
        torch.load(file)
