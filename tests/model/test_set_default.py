from tests.model.running import NEW_RUN, run


def test_a_resume_warns_only_of_a_new_default_that_it_cannot_apply(capsys):
    run(f"{NEW_RUN} --set DEFAULT.initB=0.1")
    run("--load-file run --epochs 2")
    assert "keep their values" not in "".join(capsys.readouterr())
    run("--load-file run --epochs 3 --set DEFAULT.initB=0.2")
    assert "--set DEFAULT.initB: the layers keep their values" in "".join(capsys.readouterr())
