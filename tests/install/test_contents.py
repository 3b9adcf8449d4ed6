from tests.install.contents import problems


def test_missing_and_stale_files_are_both_found():
    sources = {"gpumodel/py.typed", "gpumodel/example/data/NOTICE", "csrc/Makefile", "docs/index.md"}
    sdist = {"gpumodel/py.typed", "gpumodel/example/data/NOTICE", "PKG-INFO", "csrc/old.o"}
    wheel = {"gpumodel/py.typed", "gpumodel/old.py", "gpumodel/engine/lib/gpumodel.h", "gpumodel-1.dist-info/RECORD"}
    assert problems(sources, sdist, wheel) == [
        "The sdist lacks csrc/Makefile",
        "The sdist has a stray csrc/old.o",
        "The wheel lacks gpumodel/engine/lib/libgpumodel_cpu.so",
        "The wheel lacks gpumodel/example/data/NOTICE",
        "The wheel has a stray gpumodel/old.py",
    ]
