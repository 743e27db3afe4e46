import sys

from tscil_jax.text import print_rows

ROWS = [("Class", "Series", "Why"), ("歩く", 1234567, "it rises steadily and is named as a clock")]


def test_columns_line_up_and_nothing_wraps_in_a_file(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    print_rows(ROWS, numbers=(1,), dim=(1,))
    assert capsys.readouterr().out.splitlines() == [
        "Class   Series  Why",
        "歩く   1234567  it rises steadily and is named as a clock",
    ]


def test_a_narrow_terminal_wraps_words_and_keeps_numbers_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "36")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_rows(ROWS, numbers=(1,))
    assert capsys.readouterr().out.splitlines() == [
        "Class   Series  Why",
        "歩く   1234567  it rises steadily",
        "                and is named as a",
        "                clock",
    ]
