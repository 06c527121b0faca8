import numpy as np
import pytest

from pidm_agents.data.formats import csv
from pidm_agents.data.formats.splitting import OneEpisodeWarning
from pidm_agents.data.load import load_demos

CLEAN = """episode,obs_0,obs_1,action,reward
1,0.5,-1.25,2,0
1,1.5,2.75,0,1
1,2.5,3.5,,
2,0.25,4.5,3,0.5
2,0.75,5.5,2,0
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(saved_as))
        return load_demos(tmp_path / "log.csv", **options)

    return read


def contents(demos):
    return [(e.observations.tolist(), e.actions.tolist(), e.rewards.tolist()) for e in demos]


EXPECTED = [
    ([[0.5, -1.25], [1.5, 2.75], [2.5, 3.5]], [2, 0], [0, 1]),
    ([[0.25, 4.5], [0.75, 5.5]], [3, 2], [0.5, 0]),
]
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": "\n".join(
        '"' + r.replace(",", '","').replace(".", ",") + '"' for r in [HEADER, *ROWS]
    ),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n2,0.25", "\n\n,,,,\n  \n2,0.25") + "\n\n",
    "title": "Obs action log, day 2; arm A\nobs_rate,50\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header case and spaces": "\n".join([" Episode , OBS 0,Obs_1 , Action,REWARD", *ROWS]),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "short final rows": CLEAN.replace(",,", ""),
    "typographic minus": CLEAN.replace("-", "−"),
    "numpy.savetxt": "# " + CLEAN.replace(",,", ",nan,nan").replace(",", " "),
    "other columns": "\n".join([f",{HEADER},note", *(f'{i},{r},"a, b"' for i, r in enumerate(ROWS))]),
}


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(read, form):
    assert contents(read(SAVED[form])) == EXPECTED


def test_chunks_join_and_keep_line_numbers(read, monkeypatch):
    monkeypatch.setattr(csv, "_CHUNK", 1)
    rows = [f"{i // 150},{i},{i % 3}" for i in range(600)]
    demos = read("\n".join(["episode,obs_0,action", *rows]))
    assert [len(e) for e in demos] == [150] * 4 and demos[1].observations[:, 0].tolist() == [*range(150, 300)]
    for extra in (",7", ",7,7"):  # on the first row of a chunk
        with pytest.raises(ValueError, match="line 402, has more"):
            read("\n".join(["episode,obs_0,action", *rows[:400], rows[400] + extra, *rows[401:]]))


def test_numbered_columns_sort_by_number_and_others_keep_their_place(read):
    header = sorted(f"obs_{i}" for i in range(12))
    demos = read(",".join(header) + "\n" + ",".join(name[4:] for name in header), episode=False)
    assert demos[0].observations.tolist() == [list(range(12))] and demos[0].actions is None
    demos = read("obs_x1,obs_y1,obs_x2,obs_angle,action_0\n0,1,2,3,4\n", episode=False)
    assert demos[0].observations.tolist() == [[0, 1, 2, 3]] and demos[0].actions.tolist() == [[4]]


def test_named_columns(read):
    text = "Arm log\nrun;Speed (m/s);q10;q2;Force [N];closed\nA;1,5;10;2;7;TRUE\nB;2,5;10;2;8;FALSE\n"
    demos = read(text, observations="q*, speed (m/s), closed", actions="Force [N]", episode="run")
    assert [e.observations.tolist() for e in demos] == [[[2, 10, 1.5, 1]], [[2, 10, 2.5, 0]]]
    assert demos[1].actions.tolist() == [[8]] and demos[1].name.endswith("log.csv, episode B")
    with pytest.raises(ValueError, match=r"no obs_\* columns, but 'run'"):
        read(text)
    with pytest.raises(ValueError, match="did you mean 'closed'"):
        read(text, observations="q2,closd", actions="q10")


def test_end_flags(read):
    text = "obs_0,action,terminated,truncated\n1,1,False,False\n2,1,True,False\n3,,,\n4,1,0,1\n5,1,0,0\n"
    demos = read(text)
    assert [e.observations[:, 0].tolist() for e in demos] == [[1, 2, 3], [4], [5]]
    assert [e.terminated for e in demos] == [True, False, False]


def test_no_marks_is_one_episode_and_says_so(read):
    with pytest.warns(OneEpisodeWarning, match=r"log\.csv was read as one episode.*episode="):
        assert len(read("obs_0,action\n1,0\n2,1\n")) == 1


def test_a_step_column_orders_interleaved_rows(read):
    text = "episode,step,obs_0,action\n10,1,4,0\n9,1,2,0\n10,0,3,0\n9,0,1,0\n"
    assert [e.observations[:, 0].tolist() for e in read(text)] == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="line 4: episode 10 comes again"):
        read(text, step=False)
    with pytest.raises(ValueError, match="line 5 and line 6, are both step 0 of episode 9"):
        read(text + "9,0,5,0\n")


@pytest.mark.parametrize("retyped", ["Café", "café.", "ｃａｆé"])
def test_an_id_typed_in_two_ways_does_not_cut_its_episode(read, retyped):
    text = "episode,obs_0,action\ncafé,1,0\n{},2,0\n1.1,3,0\n1.10,4,0\n"
    assert [len(e) for e in read(text.format("cafe\u0301"))] == [2, 1, 1]
    with pytest.raises(ValueError, match=r"line 3: episode .* is nearly the earlier"):
        read(text.format(retyped))


def test_rewards_logged_with_their_outcome(read):
    assert read("episode,obs_0,action,reward\n0,1,0,\n0,2,0,5\n0,3,,6\n")[0].rewards.tolist() == [5, 6]


def test_ambiguous_commas_take_an_option(read):
    text = "episode;obs_0;action\n0;1,234;1\n0;2,500;1\n"
    with pytest.raises(ValueError, match=r"line 2: '1,234' may have decimals or grouped thousands"):
        read(text)
    assert read(text, decimal=",")[0].observations[:, 0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_take_an_option(read, encoding):
    with pytest.raises(ValueError, match=r"not utf-8 text.*encoding="):
        read("Café\n" + CLEAN, encoding)
    assert contents(read("Café\n" + CLEAN, encoding, encoding=encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "no header"),
        (HEADER, "no rows"),
        ("\n".join(ROWS), "needs a header"),
        (
            CLEAN.replace("5.5", "NaN"),
            r"log\.csv, episode 2: a blank or NaN in column 'obs_1' at step 1 \(line 6",
        ),
        (CLEAN.replace("5.5", "-inf"), "infinity in column 'obs_1' at step 1"),
        (CLEAN.replace("2.75,0", "2.75,"), "episode 1: a blank or NaN in column 'action' at step 1"),
        (CLEAN.replace("5.5", "high"), "line 6: 'high' in column 'obs_1' is not a number"),
        (CLEAN.replace("5.5", '"1,005.5"'), "thousands separators"),
        (CLEAN.replace(".", ","), "more than the header's 5 columns"),
        (CLEAN.replace("5.5", "5.5,1,1,1"), "line 6, has more than"),
        (CLEAN[: CLEAN.index("5.5") + 2], "cut off in line 6"),
        (CLEAN + '2,"1', "cut off"),
        (CLEAN + "Total,5.5,15,7,1.5\n", "line 7: 'Total' is not an episode"),
        ("episode,obs_0,action\nleft,1,1\nright,2,1\nGrand total,3,2\n", "'Grand total' is not an episode"),
        ("t,obs_0,action\n1,1,2\n2,2,3\n3,3,4\n4,4,5\nSumme,10,14\n", "line 6, holds the totals"),
        (CLEAN + CLEAN, "line 7: 'obs_0' in column 'obs_0'"),
        (CLEAN.replace("\n1,1.5", "\n,1.5"), "line 3, has no episode"),
        (CLEAN.replace("obs_1", "Obs 0"), "more than one column"),
        (CLEAN.replace("action", "force"), "actions=force"),
    ],
)
def test_bad_tables(read, text, message):
    with pytest.raises(ValueError, match=message) as caught:
        read(text)
    assert "log.csv" in str(caught.value) and "\n" not in str(caught.value)


def test_limits(read):
    with pytest.raises(ValueError, match="past the limit"):
        read(CLEAN, max_gigabytes=1e-8)
    with pytest.raises(ValueError, match="over 100,000 columns"):
        read(",".join(np.full(100_001, "x")))


def test_a_header_below_a_hundred_lines_is_refused_for_that(tmp_path):
    (path := tmp_path / "log.csv").write_text("A title\n" * 99 + CLEAN)
    assert len(load_demos(path))
    path.write_text("A title\n" * 100 + CLEAN)
    with pytest.raises(ValueError, match="header in line 101, past the first 100 lines"):
        load_demos(path)
