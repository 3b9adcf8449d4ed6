import signal
from pathlib import Path

from gpumodel.experiments.pool import Job, run_jobs
from tests.helpers.processes import processes_naming, wait_until


def run_scripts(scripts, devices, **limits):
    """Each script has its device as $0."""
    jobs = [Job(number, ["sh", "-c", script], Path(f"{number}.log")) for number, script in enumerate(scripts)]
    endings = []
    run_jobs(jobs, devices, endings.append, lambda running: None, **limits)
    return [(ending.status, ending.out_of_time) for ending in sorted(endings, key=lambda ending: ending.job.number)]


def test_devices_work_side_by_side_on_one_job_each():
    script = 'mkdir "busy-$0" || exit 9; touch "seen-$0"; until [ -e seen-a -a -e seen-b ]; do sleep 0.02; done; '
    assert run_scripts([script + 'rmdir "busy-$0"'] * 5, [["a"], ["b"]], limit=60) == [(0, False)] * 5


def test_each_way_of_failing_is_told_apart():
    assert run_scripts(["echo why >&2; exit 3", "kill -9 $$"], [["a"]]) == [(3, False), (-signal.SIGKILL, False)]
    assert Path("0.log").read_text() == "why\n"


def test_a_job_has_time_to_save_when_all_its_processes_get_sigterm():
    assert run_scripts(["trap 'sleep 0.2; exit 7' TERM; kill -TERM 0"], [["a"]]) == [(7, False)]


def test_a_late_job_is_asked_to_stop_then_killed_with_all_that_it_forked(tmp_path):
    stubborn = "trap 'echo asked' TERM; (while :; do sleep 0.05; done) & while :; do sleep 0.05; done"
    assert run_scripts([stubborn], [[str(tmp_path)]], limit=1, grace=1) == [(-signal.SIGKILL, True)]
    assert Path("0.log").read_text() == "asked\n"
    wait_until(lambda: not processes_naming(tmp_path))
