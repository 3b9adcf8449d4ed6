import pytest

from providers import cores


@pytest.mark.parametrize("listed", ["cpuacct,cpu", "cpu,cpuacct", "cpuset,cpu,cpuacct"])
@pytest.mark.parametrize("mounted", ["cpuacct,cpu", "cpu,cpuacct", "cpu"])
def test_a_version_1_quota_is_found_whatever_the_order_of_the_controllers(tmp_path, monkeypatch, listed, mounted):
    group = tmp_path / mounted / "job"
    group.mkdir(parents=True)
    (group / "cpu.cfs_quota_us").write_text("250000\n")
    (group / "cpu.cfs_period_us").write_text("100000\n")
    (tmp_path / "own").write_text(f"4:{listed}:/job/step\n")
    monkeypatch.setattr(cores, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert cores.usable_cores() == 3
