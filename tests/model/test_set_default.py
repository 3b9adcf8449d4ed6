from tests.helpers.running import NEW_RUN, refusal, run


def test_a_resume_refuses_only_a_new_default_that_it_cannot_apply(capsys):
    run(f"{NEW_RUN} --set DEFAULT.initB=0.1")
    run("--load-file run --epochs 2")
    message = refusal("--load-file run --epochs 3 --set DEFAULT.initB=0.2", capsys)
    assert "--set DEFAULT.initB: the layers keep their values" in message
