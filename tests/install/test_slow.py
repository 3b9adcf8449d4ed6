from tests.install.imports import ROOT
from tests.slow import ONE_IN


def test_the_table_of_slow_tests_names_tests_that_exist():
    names = (test.partition("::") for test in ONE_IN)
    assert [name for file, _, name in names if f"def {name}(" not in (ROOT / "tests" / file).read_text()] == []
