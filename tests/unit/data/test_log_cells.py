"""Headers, numbers and actions as programs and spreadsheets write them."""

import numpy as np
import pandas as pd
import pytest
import torch
from commands import in_process
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from rayirl import InputError, read_demos
from rayirl.c2m.data import Data
from rayirl.data.demos.fitting import EnvSpaces, fit_to_env, spaces_of
from rayirl.data.demos.table_files import write_table

NAMES = ["obs_0", "obs_1", "action", "terminated"]
ROWS = np.array([[0.5, -1.5, 1, 0], [0.25, 2.5, 0, 0], [-0.75, 3.5, 1, 1]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def read(path, text=None, **keys):
    if text is not None:
        path.write_text(text)
    return read_demos({"path": path} | keys)


def read_by_c2m(path):
    data = Data.read(path)
    return data.numbers(data.choose()[0])


def bandit(actions, **columns):
    return pd.DataFrame({"obs": 0.5, "action": actions, "terminated": True} | columns)


@pytest.mark.parametrize("comments", ["# ", "#", "% ", "// ", "## ", "#\t", "! ", "; ", ""])
@pytest.mark.parametrize("delimiter", [",", ", ", ";", "\t", " ", "   "])
def test_savetxt(path, comments, delimiter):
    header = ("A run\n" if comments == "# " else "") + delimiter.join(NAMES)
    np.savetxt(path, ROWS, delimiter=delimiter, header=header, comments=comments)
    demos = read(path)
    assert demos.obs[""].tolist() == ROWS[:, :2].tolist()
    assert (demos.action.tolist(), demos.action.dtype.kind) == ([1, 0, 1], "i")
    assert read_by_c2m(path).tolist() == ROWS.tolist()


@pytest.mark.parametrize(("between_names", "delimiter"), [(",", " "), (" ", ","), (", ", "\t")])
def test_savetxt_appended_with_a_footer_and_another_delimiter_in_the_header(
    path, between_names, delimiter
):
    with path.open("w") as file:
        for _ in range(2):
            header = between_names.join(NAMES)
            np.savetxt(file, ROWS, "%8.2f", delimiter, header=header, footer="the end")
    assert read(path).obs[""].tolist() == 2 * ROWS[:, :2].tolist()
    assert read_by_c2m(path).tolist() == 2 * ROWS.tolist()


def test_a_comment_marker_hides_no_role_and_may_be_part_of_a_name(path):
    demos = read(path, "# episode,obs,action\n#1,1,0\n#1,2,0\n#2,3,0\n#2,4,0\n")
    assert demos.obs[""].tolist() == [1, 3]
    columns = {"obs": ["% full", "x"]}
    assert read(path, "% full,x,action,done\n7,8,0,1", columns=columns).obs[""].tolist() == [[7, 8]]
    assert read(path, '# "obs_0","obs_1",action,done\n#end\n7,8,0,1').obs[""].tolist() == [[7, 8]]
    with pytest.raises(InputError, match="Remove what is before obs_0"):
        read(path, "REM obs_0,obs_1,action,done\n7,8,0,1")
    path.write_text("# label,x\n1,0.5\n2,1.5\n")
    data = Data.read(path)
    assert (data.choose(), data.find("label")) == ((["x"], {"# label": "labels"}), "# label")


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1.5,1,0\n0.25,2.5,0,1\n",
        "5.0e-01 1.5e+00 1.0e+00\n2.5e-01 2.5e+00 0.0e+00\n",
        "# a run\n0,5;1,5;1;False\n0,25;2,5;0;True\n",
        "a,0.5,1,False\na,0.25,0,True\n",
        '"[0.5, 1.5]",1\n"[0.25, 2.5]",0\n',
        "0,2,1,0\n1,3,0,1\n",
    ],
)
@pytest.mark.parametrize("columns", [{}, {"obs": "0", "action": "1"}])
def test_a_file_with_no_header_is_refused_as_such(path, text, columns):
    with pytest.raises(InputError, match="has no header"):
        read(path, text, columns=columns)


def test_the_numbers_that_pandas_gives_its_columns_are_a_header(path):
    pd.DataFrame(ROWS).to_csv(path, index=False)
    columns = {"obs": ["0", "1"], "action": "2", "terminated": "3"}
    assert read(path, columns=columns).obs[""].tolist() == ROWS[:, :2].tolist()


def test_a_row_of_totals_is_no_last_observation(path):
    text = "day,obs,action,reward,done\nmon,1,0,1,0\nmon,2,1,1,1\n"
    with pytest.raises(InputError, match="row 4 holds totals"):
        read(path, text + "Total,3,,2,\n")
    assert read(path, text).returns.tolist() == [2]


def column_of(cells, separator, other="1"):
    rows = [["obs", "reward", "action", "terminated"], *([x, other, "0", "1"] for x in cells)]
    return "\n".join(separator.join(f'"{cell}"' for cell in row) for row in rows)


@pytest.mark.parametrize(
    ("cells", "separator", "other", "values"),
    [
        (["950", "1.200"], ";", "0,5", [950, 1200]),
        (["950", "1,200"], ",", "0.5", [950, 1200]),
        (["950", "1,200"], ";", "0.5", [950, 1200]),
        (["1.200", "1.200.000"], ";", "1", [1200, 1_200_000]),
        (["1,200", "12,00,000"], ",", "1", [1200, 1_200_000]),
        (["1.200", "1.200,5"], "\t", "0.5", [1200, 1200.5]),
        (["1.200", "0.5"], ";", "0,5", [1.2, 0.5]),
        (["1 200", "1'200.5"], ";", "1", [1200, 1200.5]),
        (["950", "1.234"], ",", "1", [950, 1.234]),
    ],
)
def test_thousands_that_the_file_makes_unambiguous(path, cells, separator, other, values):
    assert read(path, column_of(cells, separator, other)).obs[""].tolist() == values
    assert read_by_c2m(path)[:, 0].tolist() == values


@pytest.mark.parametrize(
    ("cells", "separator", "other"),
    [
        (["2.345", "1.200"], ";", "1"),
        (["950", "1.200"], ";", "0.5"),
        (["950", "1.234"], "\t", "1"),
        (["950", "1.200"], ",", "1"),
        (["950", "1,200"], ",", "1"),
        (["950", "1,200"], ";", "1"),
    ],
)
def test_ambiguous_thousands_need_the_decimal_mark(path, cells, separator, other):
    path.write_text(column_of(cells, separator, other))
    for reader in (read, read_by_c2m):
        with pytest.raises(InputError, match=r"row \d.* is ambiguous"):
            reader(path)
    mark, digits = cells[1][1], int(cells[1].replace(cells[1][1], ""))
    assert read(path, decimal=mark).obs[""][1] == digits / 1000
    assert read(path, decimal=".,".replace(mark, "")).obs[""][1] == digits


def test_a_point_that_nothing_confirms_is_noted_and_stray_marks_are_no_thousands(path):
    demos = read(path, column_of(["1.250", "2.500"], "\t"))
    assert (demos.obs[""].tolist(), "read as decimals" in demos.notes[0]) == ([1.25, 2.5], True)
    with pytest.raises(InputError, match="'1,2,3' is not a number"):
        read(path, column_of(["0.5", "1,2,3"], ","))


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([0, 1, 3]),
    st.sampled_from([",.", ".,", " ,"]),
)
def test_a_semicolon_file_gives_the_right_numbers_or_none(tmp_path_factory, counts, digits, marks):
    values = [count / 10**digits for count in counts]
    cells = [f"{value:,.{digits}f}".translate(str.maketrans(",.", marks)) for value in values]
    path = tmp_path_factory.mktemp("numbers") / "log.csv"
    try:
        found = read(path, column_of(cells, ";")).obs[""]
    except InputError as error:
        assert "is ambiguous" in str(error)
        found = read(path, decimal=marks[1]).obs[""]
    assert found.tolist() == values


@pytest.mark.parametrize(
    "written",
    [
        lambda x: str(list(x)),
        lambda x: str(tuple(x)),
        lambda x: str(tuple(x.tolist())),
        lambda x: repr(x),
        lambda x: repr([x[:1], x[1:]]),
        lambda x: repr(torch.tensor(x[None], dtype=torch.float64)),
        lambda x: repr(torch.tensor(x, requires_grad=True) * 1),
        lambda x: f"tensor({x.tolist()},\n       device='cuda:0')",
        lambda x: f"tf.Tensor({x}, shape=(2,), dtype=float32)",
    ],
)
def test_cells_that_hold_arrays_and_tensors(path, written):
    obs = [written(row) for row in ROWS[:, :2].astype("f4")]
    flags = [repr(each) for each in ROWS[:, 3] == 1]
    actions = ["np.int64(1)", "tensor(0)", "array(1, dtype=int32)"]
    columns = {"episode": ["np.int64(7)", "7", "7"], "reward": "np.float64(1.125)"}
    bandit(actions, obs=obs, terminated=flags, **columns).to_csv(path, sep=";", index=False)
    demos = read(path)
    assert demos.obs[""].tolist() == ROWS[:, :2].tolist()
    assert (demos.action.tolist(), demos.terminated.tolist()) == ([1, 0, 1], [0, 0, 1])
    assert demos.returns.tolist() == [3.375]
    assert read_by_c2m(path)[:, :2].tolist() == ROWS[:, :2].tolist()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (repr(np.zeros(2000)), "printed with '...'"),
        (repr((np.zeros(2), {})), "without its info"),
        ("(5)", "not a number"),
    ],
)
def test_cells_that_cannot_be_read(path, cell, message):
    bandit([0], obs=cell).to_csv(path, index=False)
    with pytest.raises(InputError, match=message):
        read(path)


PRICES = np.arange(100.0, 700, 3)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("actions", "kind", "count", "note"),
    [
        (PRICES, None, None, "count as continuous"),
        (PRICES[::40], None, None, "count as continuous"),
        (PRICES, "discrete", 698, None),
        (PRICES.astype(int), None, 698, "count as discrete"),
        (PRICES.astype(int), "continuous", None, None),
        ([0.0, 2.0, 1.0], None, 3, "count as discrete"),
        ([0.0, 2.0, 1.0], "continuous", None, None),
        ([0, 2, 1], None, 3, None),
    ],
)
def test_whole_actions_with_no_env(path, suffix, actions, kind, count, note):
    path, frame = path.with_suffix(suffix), bandit(actions, next_obs=1.5)
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    demos = read(path, actions=kind)
    assert (spaces_of(demos)[1].count, demos.action.tolist()) == (count, list(actions))
    assert [note in each for each in demos.notes] == ([True] if note else [])
    if suffix == ".parquet" or len(actions) > 3:
        write_table(demos, path)
        assert spaces_of(read(path))[1].count == count


@pytest.mark.parametrize("actions", [PRICES, [0.0, 1.0], [0, 1]])
@pytest.mark.parametrize(("space", "kind"), [(Discrete(900), "i"), (Box(0, 900, (1,)), "f")])
def test_an_env_decides_the_kind_of_whole_actions(path, actions, space, kind):
    bandit(actions, next_obs=1.5).to_csv(path, index=False)
    demos = fit_to_env(read(path), EnvSpaces(Box(0, 2, ()), space, None))
    assert (demos.action.dtype.kind, demos.action.tolist(), demos.notes) == (kind, [*actions], ())


WORDS = ["None", "left", "n"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_actions_as_words(path, suffix):
    words = pd.Categorical([" LEFT", "np.str_('N')", "none", None])
    path, frame = path.with_suffix(suffix), bandit(words, terminated=[0, 0, 1, 0], episode=0)
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    demos = read(path, actions=WORDS)
    assert (demos.action.tolist(), demos.action.dtype.kind, demos.notes) == ([1, 2, 0], "i", ())
    env = EnvSpaces(Box(0, 2, ()), Discrete(3, start=-1), None)
    assert fit_to_env(demos, env).action.tolist() == [0, 1, -1]
    assert "its first 3" in fit_to_env(demos, env._replace(action_space=Discrete(7))).notes[0]
    with pytest.raises(InputError, match="3 words are listed, and the env has 2"):
        fit_to_env(demos, env._replace(action_space=Discrete(2)))


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (None, "words are left, up. List them in the order of the env's actions"),
        (["left", "right"], "row 3, column action: 'Up' is not among the actions left, right"),
        (["left", "LEFT"], "listed twice"),
        ([True, False], "Put quotes"),
        ("left", "list the actions' words"),
    ],
)
def test_bad_words(path, actions, message):
    bandit(["left", "Up"]).to_csv(path, index=False)
    with pytest.raises(InputError, match=message):
        read(path, actions=actions)


def test_the_flags_for_words_marks_and_counters(path):
    path.write_text("step;obs;action;terminated\n1;1.200;up;0\n0;950;left;1\n")
    flags = ["--actions", "left,up", "--decimal", ",", "--column", "step=", "--json"]
    assert in_process("demos", "inspect", path, *flags).json["steps"] == 2
    out = in_process("demos", "convert", path, "--out", path.with_stem("out"), *flags).json["path"]
    demos = read_demos(out)
    assert (demos.obs[""].tolist(), demos.action.tolist()) == ([1200, 950], [1, 0])
