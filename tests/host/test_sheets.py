import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import normal

import gemm
from gemm.dispatch.shape import Shape
from gemm.problem.problem import TRANSPOSES
from gemm.tuning.workloads import built_in, drawn, read_cases


def shapes_in(tmp_path, content):
    path = tmp_path / "shapes.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [case.shape for case in read_cases(path)]


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k\n4096,2,3\n",
        "\ufeffM;N;K\r\n4096;2;3\r\n",
        "Shapes of m n k, by layer\n\nk\tn\tm\n\t\t\n3\t2\t4096",
        'sep=,\n"m","n","k",note,\n"4,096",2.0, 3 ,"a, b",\n# done\n',
        "use,m,n,k\nlayer,4.096E+03,2E+00,3\nTotal,4096,2,3\n",
        "m n k\n4096  2 3\nm n k\n",
        "Batch Size,m,n,k,Trans A,layout\n1,4096,2,3,,nn\n",
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, text):
    assert shapes_in(tmp_path, text) == [Shape(4096, 2, 3)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("1,2,3\n", "no header line with the columns m, n, k"),
        ("m,n,k\n", "no rows"),
        ("m,n,k\n\n1,2\n", "line 3: it has no value for k"),
        ("m,n,k\n1,2,3.5\n", "line 2: k is '3.5'"),
        ("m;n;k\n1;2;4.000\n", "line 2.*ambiguous"),
        ("m,n,k\n1,2,1.05E+06\n", "line 2.*written in full"),
        ("m,n,k\n4,096,2,3\n", "line 2: it has 4 cells"),
        ("m,n,k\n0,2,3\n", "line 2.*at least 1"),
        ("m,n,k,layout\n1,2,3,XY\n", "line 2: layout"),
        ("m,n,k,trans_a\n1,2,3,maybe\n", "line 2: trans_a"),
        ("m,n,k,M\n1,2,3,4\n", "m appears twice"),
        ("m,n,k\n1,2,3\n".encode("utf-16"), "not UTF-8"),
        pytest.param("m,n,k\n" + "1" * (65 << 20), "limit of 64 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_line_and_cause(tmp_path, content, words):
    with pytest.raises(ValueError, match=words):
        shapes_in(tmp_path, content)


def test_a_recording_adds_each_shape_once_and_reads_back(tmp_path):
    path = tmp_path / "seen.csv"
    for _ in range(2):
        with gemm.record(path):
            gemm.matmul(normal(5, 8), normal(4, 8).T)
            gemm.plan(64, 32, 16, batch=3, lda=19, precision="ieee", arch="sm_90")
    gemm.matmul(normal(9, 9), normal(9, 9))
    assert [case.shape for case in read_cases(path)] == [
        Shape(5, 4, 8, transposes="NT"),
        Shape(64, 32, 16, 3, "NN", "ieee", 17),
    ]


def test_recording_spares_a_file_of_another_kind(tmp_path):
    (path := tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(ValueError, match="not written by"), gemm.record(path):
        pass
    assert path.read_text() == "mine"


small = st.sampled_from([1, 2, 3, 4, 5, 32, 33, 36])


@given(
    small,
    small,
    small,
    small,
    st.sampled_from(TRANSPOSES),
    st.sampled_from(["", "a", "b"]),
    st.sampled_from([None, 36, 37]),
)
@example(4, 1, 1, 2, "NN", "a", 36)
def test_a_key_is_its_own_key(m, n, k, batch, layout, shared, pitch):
    key = Shape(m, n, k, batch, layout, lda=pitch, ldb=pitch, ldc=pitch, shared=shared).key
    assert key.key == key


def test_built_in_and_drawn_shapes_cover_the_same_classes():
    assert {case.group for case in built_in()} == {case.group for case in drawn(6, 0)}
    assert drawn(30, 5) == drawn(30, 5) != drawn(30, 6)


def test_users_add_tiles_and_an_invalid_one_adds_none(tmp_path):
    path, before = tmp_path / "tiles.csv", gemm.tiles()
    path.write_text("M;N;Warp M;Warp N;stages\n64;64;32;32;3\n64;64;128;32;2\n")
    with pytest.raises(ValueError, match=r"line 3.*\(64, 64, 8\).*\(128, 32, 8\).*must fit"):
        gemm.load_tiles(path)
    assert gemm.tiles() == before
    path.write_text("m,n,warp_m,warp_n,stages\n64,64,32,32,3\n")
    gemm.load_tiles(path)
    assert gemm.plan(8, 8, 8, tile="64x64x8_32x32x8_3", arch="sm_80").tile == gemm.Tile((64, 64, 8), (32, 32, 8), 3)


def test_a_label_may_start_with_a_hash_and_a_comment_may_hold_a_row(tmp_path):
    assert shapes_in(tmp_path, "use,m,n,k\n#1 qkv,512,256,128\n# the rest, by layer\n") == [Shape(512, 256, 128)]
    assert shapes_in(tmp_path, "m,n,k\n#1,2,3\n4,5,6\n") == [Shape(4, 5, 6)]


@pytest.mark.parametrize(
    "columns",
    ["batchCount,a_t,b_t", "B,transpose_a,transpose_b", "batches,transA,transB", "Batch size,A transposed,opB"],
)
def test_columns_as_other_tools_name_them(tmp_path, columns):
    assert shapes_in(tmp_path, f"m,n,k,{columns}\n4,5,6,7,True,N\n") == [Shape(4, 5, 6, 7, "TN")]


def test_a_column_that_looks_meant_and_is_not_read_is_named(tmp_path):
    with pytest.warns(UserWarning, match="'stride_a' is not read"):
        assert shapes_in(tmp_path, "m,n,k,stride_a,time\n4,5,6,0,1\n") == [Shape(4, 5, 6)]
    with pytest.raises(ValueError, match=r"line 2: layout is 'NN', but .* TN"):
        shapes_in(tmp_path, "m,n,k,layout,a_t\n4,5,6,NN,1\n")


def test_a_recording_stops_before_its_file_would_be_unreadable(tmp_path, monkeypatch):
    monkeypatch.setattr("gemm.base.sheets.MAX_ROWS", 2)
    with gemm.record(path := tmp_path / "seen.csv"), pytest.warns(UserWarning, match="recording stops"):
        for m in range(2, 6):
            gemm.plan(m, 8, 8, arch="sm_90")
    assert len(read_cases(path)) == 2
