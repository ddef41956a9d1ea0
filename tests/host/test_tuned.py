import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import H100, ROOT, python

import gemm
from gemm.dispatch import tuned
from gemm.dispatch.shape import Shape
from gemm.tuning import search, sweep

TILE = "64x64x8_32x64x8_2"


def entry(m=512, **changes):
    return {"m": m, "n": 512, "k": 512, "tile": TILE, "split_k": 2, "arithmetic": "ieee", "search": "pruned"} | changes


def written(path, *entries, gpu=H100.name):
    path.write_text(json.dumps({"format": 1, "gpu": gpu, "entries": entries}))
    return path


def chosen(**changes):
    return gemm.plan(512, 512, 512, arch="sm_90", **changes)


def test_an_entry_decides_only_its_own_problem(tmp_path):
    gemm.load_tuning(written(tmp_path / "t.json", entry()))
    assert (str(chosen().tile), chosen().split_k) == (TILE, 2)
    assert "tuned, in" in str(chosen())
    for changes in ({"lda": 513}, {"trans_a": True}, {"split_k": 1}, {"precision": "bf16x6"}, {"batch": 2}):
        assert "tuned" not in chosen(**changes).reason


def test_a_file_of_format_1_opens_whole():
    gemm.load_tuning(ROOT / "tests/data/tuning-format-1.json")
    assert gemm.plan(1000, 999, 4096, trans_b=True, arch="sm_90").config == (gemm.tiles()[4], 3, "ieee")
    plan = gemm.plan(256, 512, 512, batch=8, batch_strides=(0, 512 * 512, 256 * 512), precision="bf16x6", arch="sm_90")
    assert str(plan.tile) == "tensor_128x128_packed_swapped"


def test_the_environment_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMM_TUNING_FILE", str(written(tmp_path / "t.json", entry())))
    assert str(chosen().tile) == TILE


@pytest.mark.parametrize(
    ("stale", "gpu", "words"),
    [
        (entry(tile="warp_drive"), H100.name, "not a tile's name"),
        (entry(arithmetic="f16x3"), H100.name, "does not offer"),
        (entry(split_k=0), H100.name, "split_k"),
        (entry(), "Tesla T4", "tuned on Tesla T4"),
        ("nonsense", H100.name, "entry 1"),
    ],
)
def test_a_stale_entry_is_skipped_with_a_reason(tmp_path, stale, gpu, words):
    default = chosen().config
    with pytest.warns(gemm.TuningWarning, match=words):
        gemm.load_tuning(written(tmp_path / "t.json", stale, gpu=gpu))
        assert chosen().config == default


@pytest.mark.parametrize(
    ("text", "words"), [('{"format": 1, "gp', "damaged"), ("[]", "not a tuning file"), ('{"format": 9}', "upgrade")]
)
def test_a_damaged_file_is_named_and_never_overwritten(tmp_path, monkeypatch, text, words):
    (path := tmp_path / "t.json").write_text(text)
    with pytest.raises(ValueError, match=words):
        tuned.update(path, H100.name, [entry()])
    monkeypatch.setenv("GEMM_TUNING_FILE", str(path))
    with pytest.warns(gemm.TuningWarning, match=words):
        assert "cost model" in chosen().reason
    assert path.read_text() == text


def test_concurrent_writers_lose_nothing(tmp_path):
    code = """
import sys, pathlib
from gemm.dispatch import tuned
for n in range(1, 11):
    tuned.update(pathlib.Path(sys.argv[1]), "gpu", [{"m": int(sys.argv[2]), "n": n, "k": 1}])
"""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda m: python(code, tmp_path / "t.json", m), range(1, 5)))
    assert len(tuned.read(tmp_path / "t.json").entries) == 40


def test_a_merge_keeps_the_more_thorough_search_and_unknown_fields(tmp_path):
    first = written(tmp_path / "1.json", entry(search="exhaustive", later="field"), entry(64))
    second = written(tmp_path / "2.json", entry(split_k=4), entry(32))
    merged = sweep.merge([first, second], tmp_path / "all.json")
    assert list(tuned.read(merged.path).entries.values()) == [
        entry(search="exhaustive", later="field"),
        entry(64),
        entry(32),
    ]
    with pytest.raises(ValueError, match="one model at a time"):
        sweep.merge([first, written(second, gpu="Tesla T4")], tmp_path / "all.json")


def test_a_winner_must_beat_the_noise():
    assert search.winner_of("default", {"default": [100, 101, 100], "other": [95, 96, 95]}) == "other"
    assert search.winner_of("default", {"default": [100, 107, 100], "other": [95, 96, 95]}) == "default"
    assert search.winner_of("default", {"default": [100, 100, 100], "other": [99.5, 99.5, 99.5]}) == "default"


def test_the_exhaustive_search_covers_the_table_and_the_pruned_one_the_users_tiles(tmp_path):
    (path := tmp_path / "tiles.csv").write_text("m,n,warp_m,warp_n\n64,64,16,32\n")
    gemm.load_tiles(path)
    pruned, everything = (search.configs_for(Shape(700, 900, 500), H100, exhaustive) for exhaustive in (False, True))
    assert pruned[0] == everything[0] == gemm.plan(700, 900, 500, arch="sm_90").config
    assert set(gemm.tiles()) < {config.tile for config in everything}
    assert gemm.tiles()[-1] in {config.tile for config in pruned}
    assert set(pruned) < set(everything)


def test_a_file_keeps_its_mode_and_its_links(tmp_path):
    path, link = written(tmp_path / "t.json", entry()), tmp_path / "link.json"
    path.chmod(0o600)
    link.symlink_to(path)
    sweep.merge([written(tmp_path / "other.json", entry(m=64))], link)
    assert (path.stat().st_mode & 0o777, link.is_symlink(), len(tuned.read(path).entries)) == (0o600, True, 2)


def test_a_file_that_would_pass_the_limit_is_left_as_it_was(tmp_path, monkeypatch):
    before = (path := written(tmp_path / "t.json", entry())).read_bytes()
    monkeypatch.setattr("gemm.base.files.MAX_BYTES", len(before) + 10)
    with pytest.raises(ValueError, match="left as it was"):
        tuned.update(path, H100.name, [entry(m=64)])
    assert path.read_bytes() == before


@pytest.mark.filterwarnings("error")
def test_a_tuning_file_that_is_yet_to_be_made_is_no_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMM_TUNING_FILE", str(tmp_path / "later.json"))
    assert "cost model" in chosen().reason
